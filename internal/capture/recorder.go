// Package capture is what all recorders share. It writes an action as an intent
// before it runs and a result after, with the secrets removed, whatever their
// size or form. When the store cannot be written it lets the agent go on and
// records the gap later, or in strict mode stops the action.
package capture

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"github.com/dsmlog/dsm/internal/activity"
	"github.com/dsmlog/dsm/internal/daryl"
	"github.com/dsmlog/dsm/internal/disk"
	"github.com/dsmlog/dsm/internal/redact"
	"github.com/dsmlog/dsm/internal/store"
	"github.com/dsmlog/dsm/objects"
)

// A Gate decides whether an action may run. It sees the action with its secrets,
// once the intent is durable, and may be called from several goroutines. An
// error denies the action.
type Gate func(c Composer, shard string, a Action, intent objects.ID) (Decision, error)

// Decision is a gate's answer. The zero Decision allows.
type Decision struct {
	// Outcome is empty to allow, activity.Denied, or activity.Paused for an action that awaits approval.
	Outcome string
	// Reason is told to the agent and recorded in the result.
	Reason string
	// Detail is JSON that the result keeps as its "decision", or nil.
	Detail []byte
	// Stands, if set, reports whether the grounds for allowing the action still hold.
	Stands func() bool
}

// Allows reports whether the action may run.
func (d Decision) Allows() bool { return d.Outcome == "" }

// Message is what the agent is told of an action that does not run.
func (d Decision) Message() string {
	if d.Outcome == activity.Paused {
		return "dsm is holding this action for approval: " + d.Reason
	}
	return "dsm denied this action: " + d.Reason
}

// Options configures a [Recorder].
type Options struct {
	// Dir is the repository, or "" to discover it.
	Dir      string
	Store    store.Options
	Shard    string
	Redactor redact.Redactor
	// Strict stops an action whose intent cannot be written.
	Strict bool
	// Gate, if set, is asked before each action. It implies Strict.
	Gate Gate
	// Warn is told of each event that could not be written.
	Warn func(error)
}

// Recorder writes one shard. It is safe for concurrent use.
type Recorder struct {
	options Options

	mu    sync.Mutex
	store *store.Store
	gaps  *Gaps
}

// NewRecorder returns a recorder that opens the repository when it first writes,
// and tries again at each event for as long as that fails.
func NewRecorder(options Options) *Recorder { return &Recorder{options: options} }

// Options returns those that the recorder was made with.
func (r *Recorder) Options() Options { return r.options }

// Close releases the repository.
func (r *Recorder) Close() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.store == nil {
		return nil
	}
	return r.store.Close()
}

// open returns the gaps even with an error, unless no repository is named or found.
func (r *Recorder) open() (Composer, *Gaps, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.store == nil {
		dir, err := store.Discover(r.options.Dir)
		if err != nil {
			return Composer{}, r.gaps, err
		}
		if r.gaps == nil {
			r.gaps = NewGaps(dir, r.options.Shard)
		}
		if r.store, err = store.Open(dir, r.options.Store); err != nil {
			if daryl.IsDir(dir) {
				err = daryl.RefuseWrite(dir)
			}
			return Composer{}, r.gaps, err
		}
	}
	return Composer{r.store, r.options.Redactor}, r.gaps, nil
}

func (r *Recorder) composer() Composer { return Composer{Redactor: r.options.Redactor} }

// stagingPlaces returns where a long output may wait, the best first.
func (r *Recorder) stagingPlaces() []string {
	if c, _, err := r.open(); err == nil {
		return []string{filepath.Join(c.Store.Dir(), disk.TempDir), os.TempDir()}
	}
	return []string{os.TempDir()}
}

// write applies operations in one commit, or warns and notes the gap.
func (r *Recorder) write(ops ...*operation) error {
	if len(ops) == 0 {
		return nil
	}
	c, gaps, err := r.open()
	if err == nil {
		err = gaps.Report(c.Store)
	}
	if err == nil {
		err = apply(c.Store, r.options.Shard, ops)
	}
	if err != nil {
		if gaps != nil {
			gaps.Note(ops[0].kind(), err)
		}
		r.options.Warn(notRecorded(ops[0].kind(), err))
	}
	return err
}

func notRecorded(what string, err error) error { return fmt.Errorf("%s not recorded: %w", what, err) }

// Event records something that is not an action, such as the start of a session.
func (r *Recorder) Event(kind string, labels Labels, content []byte) error {
	return r.write(appending(r.composer().event(r.options.Redactor, kind, labels, content)))
}

func appending(e *entry) *operation { return &operation{Rule: always, Session: e.SessionID, entry: e} }

// Unparsed records input that the recorder could not make sense of, as text if
// it is UTF-8 and as bytes if not. It may hide an action, so the decision is to
// deny it wherever a gate would have been asked.
func (r *Recorder) Unparsed(labels Labels, data []byte) Decision {
	return r.Unchecked("it cannot be read", r.write(appending(r.composer().unparsed(labels, data))))
}

// Unchecked is [Recorder.Require] for an action on which no gate can be asked.
func (r *Recorder) Unchecked(why string, err error) Decision {
	if r.options.Gate != nil {
		return Decision{Outcome: activity.Denied, Reason: why + ", and so cannot be checked"}
	}
	return r.Require(err)
}

// Require returns the decision on an action, given the error of recording it.
func (r *Recorder) Require(err error) Decision {
	if err != nil && (r.options.Strict || r.options.Gate != nil) {
		return Decision{Outcome: activity.Denied, Reason: "it cannot be recorded: " + err.Error()}
	}
	return Decision{}
}

// Redact returns data without its secrets.
func (r *Recorder) Redact(data []byte) []byte {
	clean, _ := r.options.Redactor.Apply(data)
	return clean
}
