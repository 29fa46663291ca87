// Package record is what all recorders share. It writes an action as an intent
// before it runs and a result after, with the secrets removed, whatever their
// size or form. It pairs them and drops duplicates. When the store cannot be written
// it spools the event and lets the agent go on, or in strict mode stops the action.
package record

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/dsmlog/dsm/internal/agent/record/plan"
	"github.com/dsmlog/dsm/internal/agent/redact"
	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/shape"
)

// Options configures a [Recorder].
type Options struct {
	// Dir is the repository, which may be missing, or "" to discover it.
	Dir   string
	Store store.Options
	// OpenDir opens a handle that the recorder closes. The default is [store.Open].
	OpenDir func(dir string, options store.Options) (*store.Store, error)
	// Open, if set, gives the handle on Dir, which the recorder then does not close.
	Open     func() (*store.Store, error)
	Shard    string
	Redactor redact.Redactor
	// Strict stops an action whose intent cannot be written.
	Strict bool
	// Gate, if set, is asked before each action. It implies Strict, unless Watch is set.
	Gate Gate
	// Binds, if set, says whether Gate applies now to whoever signs for the shard. s is
	// nil if the repository in dir cannot be opened. It must wait for no lock.
	Binds func(dir string, s *store.Store, shard string) bool
	// Watch lets an action run whatever the gate says.
	Watch bool
	// Warn, if set, is told of each event that could not be written, even if it is spooled.
	Warn func(error)
	// Relay, if set, writes for the agent in Store, which sees only its own entries. It takes
	// Open. Nothing is spooled, and no file is read for its secrets.
	Relay Relay
	// Collector, if set, takes the place of the repository and of the gate.
	Collector Collector
	// Require has it stop every action unless a policy binds the agent.
	Require bool
}

// Recorder writes one shard. It is safe for concurrent use.
//
// An event that waits in the spool counts as recorded, so it gives a warning and no
// error. The exceptions, in strict mode, are [Recorder.Event], [Call.Note] and
// [Recorder.Once] with no key, whose error is for [Recorder.Require].
type Recorder struct {
	options Options
	fit     fitLabels
	// intents are those that it has relayed.
	intents recentIDs

	mu sync.Mutex
	// dir is "" until a repository is named or found, and store nil while it cannot be opened.
	dir     string
	store   *store.Store
	backlog backlog
	// latest is the time of the newest operation.
	latest time.Time
	// behind says that this recorder has left something to be written later.
	behind bool
}

// NewRecorder returns a recorder that opens the repository when it first writes,
// and tries again at each event for as long as that fails.
func NewRecorder(options Options) *Recorder {
	if options.Store.Now == nil {
		options.Store.Now = time.Now
	}
	if options.OpenDir == nil {
		options.OpenDir = store.Open
	}
	if options.Warn == nil {
		options.Warn = func(error) {}
	}
	if options.Relay != nil {
		options.Redactor = options.Redactor.Remote()
	}
	if options.Collector != nil {
		options.Dir = options.Collector.Dir()
	}
	return &Recorder{options: options}
}

// Options returns those that the recorder was made with.
func (r *Recorder) Options() Options { return r.options }

// Close tries once more to deliver what this recorder spooled, and releases the repository.
func (r *Recorder) Close() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.behind {
		_ = r.attempt(briefWait, everything, nil) // it has warned
	}
	return r.release()
}

func (r *Recorder) release() error {
	s := r.store
	if r.store = nil; s == nil || r.options.Open != nil {
		return nil
	}
	return s.Close()
}

// Locate returns an error if no repository is named or found, so that events would
// have no place to wait.
func (r *Recorder) Locate() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.locate()
}

func (r *Recorder) locate() error {
	dir, err := store.Discover(r.options.Dir)
	if dir == "" {
		return err
	}
	if dir != r.dir {
		r.dir = dir
		r.backlog.locate(dir, r.options.Shard, r.options.Store.Agent)
	}
	return nil
}

func (r *Recorder) open() (err error) {
	if r.store != nil {
		return nil
	}
	if err := r.locate(); err != nil || r.options.Collector != nil {
		return err
	}
	if r.options.Open != nil {
		r.store, err = r.options.Open()
	} else {
		r.store, err = r.options.OpenDir(r.dir, r.options.Store)
	}
	return err
}

func (r *Recorder) composer() Composer { return Composer{Redactor: r.options.Redactor, fit: &r.fit} }

// stagingPlaces returns where a long output may wait, the best first.
func (r *Recorder) stagingPlaces() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.open() != nil || r.store == nil {
		return []string{os.TempDir()}
	}
	return []string{filepath.Join(r.dir, disk.TempDir), os.TempDir()}
}

// Event records something that is not an action, such as the start of a session.
func (r *Recorder) Event(kind string, labels Labels, content []byte) error {
	return r.writeRequired(appending(r.composer().event(r.options.Redactor, kind, labels, content)))
}

func appending(e *plan.Entry) *operation {
	return newOperation(plan.Operation{Rule: plan.Always, Session: e.SessionID, Entry: e})
}

// Unparsed records input that the recorder could not make sense of, as text if
// it is UTF-8 and as bytes if not. It may hide an action, so the decision is to
// deny it wherever a gate would have been asked.
func (r *Recorder) Unparsed(labels Labels, data []byte) Decision {
	return r.Unchecked("it cannot be read", r.writeRequired(appending(r.composer().unparsed(labels, data))))
}

// Unchecked is [Recorder.Require] for an action on which no gate can be asked.
func (r *Recorder) Unchecked(why string, err error) Decision {
	if r.Enforces() {
		return Decision{Outcome: shape.Denied, Reason: why + ", and so cannot be checked"}
	}
	return r.Require(err)
}

// Require returns the decision on an action, given the error of recording it.
func (r *Recorder) Require(err error) Decision {
	if err != nil && r.isStrict() {
		return unrecordable(err)
	}
	return Decision{}
}

func unrecordable(err error) Decision {
	return Decision{Outcome: shape.Denied, Reason: "it cannot be recorded: " + err.Error()}
}

// Redact returns data without its secrets.
func (r *Recorder) Redact(data []byte) []byte {
	clean, _ := r.options.Redactor.Apply(data)
	return clean
}

// NewSessionID makes up the ID of a session that starts now.
func NewSessionID(now time.Time) string {
	var random [6]byte
	_, _ = rand.Read(random[:]) // never fails
	return fmt.Sprintf("session_%d_%x", now.Unix(), random)
}
