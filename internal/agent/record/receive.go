package record

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"slices"
	"strconv"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/dsmlog/dsm/internal/agent/record/plan"
	"github.com/dsmlog/dsm/internal/agent/redact"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

// Bearer is who sent a request to a collector.
type Bearer struct {
	// Token is kept out of the trail, even where no redaction is asked for.
	Token []byte
	// Earlier returns the agent's entry with a tag, or nil.
	Earlier func(plan.Tag) (*objects.Record, error)
}

// reception is the work on one request.
type reception struct {
	*Recorder
	Bearer
	now time.Time
	// blobRoom is how many more bytes its attachments may decode to.
	blobRoom int64
	// run is yet to be written, and named has all that came so far, by key.
	run   []*operation
	named map[string]*operation
}

// Receive has a recorder with a [Relay] write what another has sent, and decide on its actions.
// With an error of class ErrInvalid nothing is written. With any other, it is to be sent again.
func (r *Recorder) Receive(body []byte, from Bearer) (*Receipt, error) {
	ops, err := decodeSent(body)
	if err != nil {
		return nil, err
	}
	in := &reception{Recorder: r, Bearer: from, now: r.options.Store.Now().UTC().Truncate(time.Microsecond), blobRoom: maxSentBlobs, named: map[string]*operation{}}
	for _, op := range ops {
		if op.failure = in.screen(op); errors.Is(op.failure, errBlobRoom) {
			return nil, op.failure
		}
	}
	for _, op := range ops {
		if op.failure == nil {
			if err := in.add(op); err != nil {
				return nil, err
			}
		}
	}
	if err := in.flush(); err != nil {
		return nil, err
	}
	got := &Receipt{Standing: Standing{Agent: r.options.Store.Agent, Bound: r.Gated()}, Time: in.now, Operations: make([]receipt, len(ops))}
	for i, op := range ops {
		if op.failure == nil && op.sending.Asks {
			if err := in.rule(op, got.Bound); err != nil {
				return nil, err
			}
		}
		got.Operations[i] = op.receipt()
	}
	return got, nil
}

func decodeSent(body []byte) ([]*operation, error) {
	if len(body) == 0 {
		return nil, nil
	} else if bytes.IndexByte(body[:min(len(body), maxSentHeader)], '\n') < 0 {
		return nil, fault.Invalid("the request does not begin with a line of at most %d MiB", maxSentHeader>>20)
	}
	ops, err := decodePayload(plan.Section(body))
	if err != nil || slices.ContainsFunc(ops, func(op *operation) bool { return op.sending == nil || op.Nonce == plan.Digest{} }) {
		return nil, fault.Invalid("the request is not one that this version of dsm sends")
	} else if len(ops) > maxSentOps {
		return nil, fault.Invalid("the request has more than %d events", maxSentOps)
	}
	return ops, nil
}

// screen takes nothing on trust: not the times, the labels, the hashes nor the redaction.
func (in *reception) screen(op *operation) error {
	given, composer := op.sending, in.composer()
	op.key, op.Tried, op.Late, op.Verbatim, op.Imported = sentKey(op.spooledRef(nil)), false, given.Late, given.Verbatim, given.Imported
	if op.Refusal && len(op.Links) > 0 && op.Links[0].Time != 0 { // the collector may have stopped it first
		op.key = refusalKey(sentKey(op.Links[0]))
	}
	for _, t := range []*time.Time{&op.Time, &op.Since} {
		if *t = t.UTC().Truncate(time.Microsecond); t.After(in.now) {
			*t = in.now
		}
	}
	switch {
	case op.Verbatim && (op.Rule != plan.Always || op.Intent != nil || op.Late || op.Dated),
		op.Intent != nil && op.Intent.Type != shape.TypeIntent,
		given.Asks && op.Intent == nil && len(op.Links) == 0:
		return fault.Invalid("the event is not one that a recorder makes")
	case !op.Verbatim:
		op.Session = composer.Label(op.Session)
	}
	for _, e := range op.entries() {
		if e.SessionID = op.Session; !op.Verbatim {
			e.Type, e.Source = composer.Label(e.Type), composer.Label(e.Source)
		} else if err := redact.CheckLabels(e.Type, e.SessionID, e.Source); err != nil {
			return err
		}
		if err := in.screenEntry(e, len(op.Links), !op.Verbatim && !given.Unredacted); err != nil {
			return err
		}
		if op.waiting != nil {
			op.waiting.SessionID, op.waiting.Source = e.SessionID, e.Source
		}
	}
	return nil
}

// sentKey keeps these keys apart from those that a client chooses.
func sentKey(name plan.Ref) string { return "\xff" + name.String() }

func refusalKey(key string) string { return "\xffrefusal " + key }

// screenEntry checks now what the store would, since a refusal there has others' commit made again.
func (in *reception) screenEntry(e *plan.Entry, links int, redacts bool) error {
	if err := (&objects.Entry{Type: e.Type, SessionID: e.SessionID, Source: e.Source, Links: make([]objects.ID, links)}).Check(); err != nil {
		return err
	} else if e.Encoding != "" && e.Encoding != objects.Base64 {
		return fault.Invalid("unknown content encoding %.80q", e.Encoding)
	}
	if len(e.Metadata) > 0 && jsonx.Members(e.Metadata, func(_, _ []byte) {}) != nil {
		return fault.Invalid("metadata is not a JSON object")
	} else if e.Metadata = bytes.TrimSpace(e.Metadata); len(e.Content) > 0 {
		if _, err := jsonx.Compact(nil, e.Content); err != nil {
			return fault.Invalid("the content is %w", err)
		}
	}
	found := 0
	for _, value := range []*[]byte{(*[]byte)(&e.Content), (*[]byte)(&e.Metadata)} {
		if redacts || len(in.Token) > 0 && bytes.Contains(*value, in.Token) {
			clean, n := in.options.Redactor.Apply(*value)
			*value, found = clean, found+n
		}
	}
	for i, a := range e.Attachments {
		n, err := in.encodeAgain(a, redacts)
		if err != nil {
			return err
		}
		e.Blobs[i], found = a.Blob, found+n
	}
	if found > 0 {
		before, _ := strconv.Atoi(string(jsonx.Member(e.Metadata, "redacted"))) // its sender may have found none
		e.Metadata = redact.Counted(e.Metadata, before+found)
	}
	return nil
}

var errBlobRoom = fault.Invalid("the attachments come to more than %d MiB", maxSentBlobs>>20)

// encodeAgain gives an attachment the ID of what it holds, since a blob is everyone's who has
// its ID. It returns how many secrets it removed.
func (in *reception) encodeAgain(a *plan.Attachment, redacts bool) (secrets int, _ error) {
	if a.Size < 0 || a.Size > in.blobRoom {
		return 0, errBlobRoom
	}
	in.blobRoom -= max(a.Size, 1<<20) // even a small one takes an encoder
	decoder, err := zstd.NewReader(a.Reader(), zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(8<<20))
	if err != nil {
		return 0, err
	}
	defer decoder.Close()
	if !redacts && len(in.Token) > 0 {
		redacts = holds(io.LimitReader(decoder, a.Size), in.Token)
		if err := decoder.Reset(a.Reader()); err != nil {
			return 0, err
		}
	}
	plain, pipe := io.Pipe()
	done := make(chan struct{})
	go func() {
		defer close(done)
		out, clean := io.Writer(pipe), in.options.Redactor.NewWriter(pipe)
		if redacts {
			out = clean
		}
		n, err := io.Copy(out, io.LimitReader(decoder, a.Size+1))
		if err == nil && n != a.Size {
			err = errors.New("its size is wrong")
		}
		pipe.CloseWithError(errors.Join(err, clean.Flush()))
		secrets = clean.Count
	}()
	encoded := &boundedBuffer{room: 2*a.Parts[0].Size() + 64<<10}
	blob, err := objects.EncodeBlob(encoded, plain)
	plain.CloseWithError(err)
	if <-done; err != nil {
		return 0, fault.Invalid("an attachment cannot be read: %w", err)
	}
	a.ID, a.Size, a.Parts = blob.ID, blob.Size, []*io.SectionReader{plan.Section(encoded.data)}
	return secrets, nil
}

// holds reports whether a short text is in as much of a stream as can be read.
func holds(stream io.Reader, text []byte) bool {
	for in := bufio.NewReaderSize(stream, 64<<10); ; {
		part, err := in.Peek(in.Size())
		if found := bytes.Contains(part, text); found || err != nil {
			return found
		}
		_, _ = in.Discard(len(part) - len(text)) // it is buffered
	}
}

type boundedBuffer struct {
	data []byte
	room int64
}

func (b *boundedBuffer) Write(data []byte) (int, error) {
	if b.room -= int64(len(data)); b.room < 0 {
		return 0, errors.New("it is not compressed as dsm does it")
	}
	b.data = append(b.data, data...)
	return len(data), nil
}

// add puts an operation in the run, with IDs for the names that its sender's spool gave.
func (in *reception) add(op *operation) error {
	if op.Rule == plan.Resume { // it looks for the pause in the trail
		if err := in.flush(); err != nil {
			return err
		}
	}
	var links []plan.Ref
	for _, link := range op.Links {
		if link.Time != 0 {
			id, err := in.resolve(sentKey(link))
			if err != nil {
				return err
			}
			link = plan.Ref{ID: id}
		}
		if !link.IsZero() { // or else it was lost
			links = append(links, link)
		}
	}
	if op.Links = links; op.sending.Asks && op.Intent == nil && len(links) == 0 {
		op.failure = ErrNotOwn
		return nil
	}
	in.run, in.named[op.key] = append(in.run, op), op
	return nil
}

func (in *reception) resolve(key string) (id objects.ID, err error) {
	if earlier := in.named[key]; earlier != nil {
		if slices.Contains(in.run, earlier) {
			err = in.flush()
		}
		return earlier.ref().ID, err
	}
	entry, err := in.Earlier(plan.TagFor(in.options.Store.Agent, in.options.Shard, key))
	if entry == nil {
		return id, unlessFinal(err)
	} else if intent, follows := callIn(entry); follows { // the name is that of the intent which came with it
		return intent, nil
	}
	return entry.ID, nil
}

// unlessFinal returns an error that may pass.
func unlessFinal(err error) error {
	if errors.Is(err, fault.ErrInvalid) || errors.Is(err, fault.ErrNotFound) || errors.Is(err, fault.ErrRefused) {
		return nil
	}
	return err
}

func (in *reception) flush() error {
	run := in.run
	in.run = nil
	in.record(run, false)
	for _, op := range run {
		if err := unlessFinal(op.failure); err != nil {
			return err
		}
	}
	return nil
}

// rule decides on the action that waits for an operation, unless the policy has yet to be shown it.
func (in *reception) rule(op *operation, bound bool) (err error) {
	var decision Decision
	if op.found != nil {
		decision, err = in.earlierRefusal(op)
	} else if op.Rule == plan.Begin && op.Call != nil && op.Call.Denial != nil {
		decision = Decision{Outcome: shape.Denied, Reason: *op.Call.Denial}
	}
	if err != nil {
		return err
	}
	if decision.Allows() && (bound || op.sending.Requires) {
		a := op.waiting
		if a == nil {
			return nil
		}
		a.repeated = op.Repeated
		if decision = in.vet(op, *a, func() bool { return true }); !decision.Allows() {
			call := in.callOf(op, *a)
			if op.Rule == plan.Begin && !op.KeyRepeats {
				call.key = op.Key
			}
			call.Refuse(decision)
		}
	}
	op.ruling = &ruling{decision.Outcome, decision.Reason}
	return nil
}

func (op *operation) receipt() (got receipt) {
	if op.failure != nil {
		return receipt{Refused: op.failure.Error(), Hint: fault.Hint(op.failure)}
	}
	if op.Call != nil && op.Call.At != nil {
		got.Call = op.Call.At.ID
	}
	if op.Written != nil {
		got.Entry = op.Written.ID
	}
	got.Added, got.Withheld, got.Decision = op.Added, op.Withheld, op.ruling
	return got
}
