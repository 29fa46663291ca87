package record

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/agent/record/plan"
	"github.com/dsmlog/dsm/internal/agent/record/spool"
	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/objects"
)

// Collector is a server that writes for a recorder, as the bearer of one token reaches it.
type Collector interface {
	// Dir stands in for the repository's directory wherever this machine keeps something
	// about one, such as its spool. No other token has the same.
	Dir() string
	// Binds reports whether a policy bound the agent when the collector last answered.
	Binds() bool
	// Record sends a request. The error is of class ErrInvalid if the body will never be taken.
	Record(ctx context.Context, shard string, body []*io.SectionReader, patience Patience) (*Receipt, error)
}

// Patience says how long a request is worth waiting for.
type Patience struct {
	// Wait is the longest that the collector may be silent.
	Wait time.Duration
	// Retry has it tried a few times.
	Retry bool
}

// ErrSilent is the error of a collector that did not answer in time.
var ErrSilent = errors.New("it did not answer in time")

const (
	silenceStall = "silence"
	// rest is how long a collector that was silent is not waited for again.
	rest = 5 * time.Second
	// restingWait is all that an action then waits before it is stopped.
	restingWait = 2 * time.Second
)

// sender is a collector as a [destination].
type sender struct {
	*Recorder
	ctx context.Context
	Patience
}

// sendAll is [Recorder.attempt] for a collector.
func (r *Recorder) sendAll(wait time.Duration, batches int, ops []*operation) error {
	to := sender{r, context.Background(), Patience{max(wait, r.firstWait()), wait > r.firstWait()}}
	silence := r.backlog.queue.Stall(silenceStall)
	// Only the answer tells whether a policy binds by now. So an action waits for it
	// in full, unless one has just done so in vain.
	outage := r.backlog.queue.Stall(gateStall)
	asks := slices.ContainsFunc(ops, func(op *operation) bool { return op.waiting != nil })
	awaits := asks && !to.Retry && !outage.Lasts()
	switch resting := silence.Within(rest); {
	case awaits:
		to.Wait = r.fullWait()
	case resting && !to.Retry:
		return errors.New("the collector was silent a moment ago")
	case resting:
		to.Wait = min(to.Wait, restingWait)
	}
	err := r.commitBehind(to, wait, batches, ops)
	if errors.Is(err, ErrSilent) {
		if silence.Note(); awaits {
			outage.Note()
		}
	} else if err == nil && (to.Retry || asks) {
		silence.End()
		outage.End()
	}
	return err
}

func (s sender) waitAtMost(time.Duration) {}

func (s sender) probe(shard string) error {
	_, err := s.options.Collector.Record(s.ctx, shard, nil, s.Patience)
	return err
}

func (s sender) commit(shard string, ops []*operation) error {
	var entries []*plan.Entry
	for _, op := range ops {
		op.name()
		entries = append(entries, op.entries()...)
	}
	plan.ComposeAll(slices.DeleteFunc(entries, func(e *plan.Entry) bool { return e.Compose == nil }))
	for len(ops) > 0 {
		n := 1
		for size := ops[0].size(); n < min(len(ops), maxSentOps) && size+ops[n].size() <= batchBytes; n++ {
			size += ops[n].size()
		}
		if err := s.sendSparing(shard, ops[:n]); err != nil {
			return err
		}
		ops = ops[n:]
	}
	return nil
}

// sendSparing halves a request that the collector will not take, to spare all that it would.
func (s sender) sendSparing(shard string, ops []*operation) error {
	err := s.send(shard, ops, s.Gated())
	switch half := len(ops) / 2; {
	case !errors.Is(err, fault.ErrInvalid):
		return err
	case half > 0:
		if err := s.sendSparing(shard, ops[:half]); err != nil {
			return err
		}
		return s.sendSparing(shard, ops[half:])
	case ops[0].shed():
		s.options.Warn(notRecorded("an attachment", err))
		return s.sendSparing(shard, ops)
	}
	ops[0].Done, ops[0].Refused = true, err
	return nil
}

// send shows the policy an action only if judged is set, and asks again where that was needed.
func (s sender) send(shard string, ops []*operation, judged bool) error {
	for _, op := range ops {
		op.sending = &sending{Late: op.Late, Verbatim: op.Verbatim, Unredacted: s.options.Redactor.IsOff(), Imported: op.Imported}
		if a := op.waiting; a != nil {
			if op.sending.Asks, op.sending.Requires = true, s.options.Require; judged {
				op.sending.Judged = &[3]int64{int64(len(a.Name)), int64(len(a.Args)), int64(len(a.Metadata))}
			}
		}
	}
	body, err := encodePayload(ops)
	for _, op := range ops {
		op.sending = nil // none of it may reach the spool
	}
	if err != nil {
		return err
	}
	got, err := s.options.Collector.Record(s.ctx, shard, body, s.Patience)
	if err != nil {
		return err
	} else if len(got.Operations) != len(ops) {
		return errors.New("the collector's receipt does not fit the request")
	}
	var undecided []*operation
	for i, op := range ops {
		if op.take(got.Operations[i], shard); !op.Done {
			undecided = append(undecided, op)
		}
	}
	if len(undecided) == 0 {
		return nil
	} else if judged {
		return errors.New("the collector gave no decision")
	}
	s.Patience = Patience{s.fullWait(), true}
	return s.send(shard, undecided, true)
}

func (op *operation) take(got receipt, shard string) {
	op.Effect = plan.Effect{Added: got.Added, Withheld: got.Withheld}
	if !got.Call.IsZero() {
		op.Call = &plan.Call{At: &plan.Place{ID: got.Call, Shard: shard}}
	}
	if !got.Entry.IsZero() {
		op.Written = &plan.Place{ID: got.Entry, Shard: shard}
	}
	if got.Refused != "" {
		op.Refused = fault.Refused("%s", got.Refused).WithHint("%s", got.Hint)
	}
	op.ruling = got.Decision
	op.Done = op.Refused != nil || op.waiting == nil || op.ruling != nil
}

// decided is [Recorder.vet] for an operation that a collector has taken.
func (r *Recorder) decided(op *operation, gated bool) Decision {
	switch {
	case op.ruling != nil: // what it rests on cannot be seen from here
		return Decision{Outcome: op.ruling.Outcome, Reason: op.ruling.Reason, Stands: func() bool { return !r.Gated() }}
	case gated:
		return CannotCheck(errors.New("it reached the collector through the spool"))
	}
	return Decision{}
}

// name gives an operation its nonce. With its time that is both its idempotency key and
// its name in the spool, so a link finds it whichever try has written it.
func (op *operation) name() {
	if op.Nonce == (plan.Digest{}) {
		_, _ = rand.Read(op.Nonce[:]) // never fails
	}
}

func (op *operation) entries() []*plan.Entry {
	return slices.DeleteFunc([]*plan.Entry{op.Intent, op.Entry}, func(e *plan.Entry) bool { return e == nil })
}

func (op *operation) size() (size int64) {
	for _, e := range op.entries() {
		size += int64(len(e.Content) + len(e.Metadata))
		for _, a := range e.Attachments {
			size += a.Size
		}
	}
	return size
}

// shed gives up the values that were attached for their size, and says so in their entries.
// It reports whether there were any.
func (op *operation) shed() (some bool) {
	for _, e := range op.entries() {
		if len(e.Attachments) == 0 || op.Verbatim {
			continue
		}
		var metadata jsonx.Object
		_ = jsonx.Members(e.Metadata, func(name, value []byte) { // it was composed here
			if string(name) == "stored" {
				value = bytes.ReplaceAll(value, []byte(`"attachment"`), []byte(`"lost"`))
			}
			metadata = metadata.Add(string(name), value)
		})
		e.Metadata, e.Attachments, e.Blobs, some = []byte(metadata), nil, nil, true
	}
	return some
}

// PrepareAppend returns an event that a collector stores as it is given, with these files.
func PrepareAppend(e store.Event, paths ...string) (Prepared, error) {
	p := PrepareVerbatim(e)
	for _, path := range paths {
		file, err := os.Open(path)
		if err != nil {
			return p, fault.Invalid("attach: %w", err)
		}
		var encoded bytes.Buffer
		blob, err := objects.EncodeBlob(&encoded, io.LimitReader(file, maxSentBlobs+1))
		if disk.Close(file); err != nil {
			return p, fault.Invalid("attach: %w", err)
		} else if blob.Size > maxSentBlobs {
			return p, fault.Invalid("%s is longer than the %d MiB that a collector takes", path, maxSentBlobs>>20)
		}
		blob.Name = filepath.Base(path)
		p.op.Entry.Attach(&plan.Attachment{Blob: blob, Parts: []*io.SectionReader{plan.Section(encoded.Bytes())}})
	}
	return p, nil
}

// Append sends events to the collector, after what waits for it. It spools nothing: see [Prepared.Outcome].
func (r *Recorder) Append(ctx context.Context, events ...Prepared) {
	r.mu.Lock()
	defer r.mu.Unlock()
	ops := make([]*operation, len(events))
	for i, event := range events {
		ops[i], event.op.Time = event.op, r.nextTime()
	}
	_ = r.locate() // a collector is always found
	err := r.commitBehind(sender{r, ctx, Patience{r.fullWait(), true}}, r.fullWait(), everything, ops)
	for _, op := range ops {
		if op.failure = op.Refused; !op.Done {
			op.failure = err
		}
	}
}

// sendQueue delivers all of a queue of dir, which is the collector's own or that of another of its agent's tokens.
func sendQueue(ctx context.Context, to Collector, dir string, q *spool.Queue, wait time.Duration) error {
	r := NewRecorder(Options{Collector: to, Shard: q.Shard})
	if r.backlog.locate(dir, q.Shard, ""); !r.backlog.due() {
		return nil
	}
	err := r.backlog.deliver(sender{r, ctx, Patience{Wait: max(wait, fullWait)}}, wait, everything)
	if err == nil {
		r.backlog.queue.Stall(silenceStall).End()
		r.backlog.queue.Stall(gateStall).End()
	}
	return cmp.Or(ctx.Err(), err)
}
