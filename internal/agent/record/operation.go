package record

import (
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

// rule says on what in the trail an operation depends.
type rule string

const (
	// always appends the entry, after the intent if there is one.
	always rule = "always"
	// begin appends the intent unless the call has one.
	begin rule = "begin"
	// resume appends the entry if the call is paused, and otherwise the intent.
	resume rule = "resume"
	// answer appends the result unless the call has it, and the intent if that is missing.
	answer rule = "answer"
	// settle is answer for what is told after the fact, and perhaps more than once.
	settle rule = "settle"
	// closeOpen appends the result once for each call of the session that has none.
	closeOpen rule = "close"
	// once appends the entry unless the session has it.
	once rule = "once"
	// caused appends a file change, linked to the call's intent.
	caused rule = "caused"
	// told is once for what a transcript tells of, at the time that it happened.
	told rule = "told"
)

// operation is one event, as a wish that is weighed under the shard's lock. It
// holds all that this takes, so it means the same now and later, from the spool.
type operation struct {
	Rule rule `json:"rule"`
	// Time is that of its entries. No other operation of the process has the same.
	Time time.Time `json:"time"`
	// Dated says that Time is when it happened, as its source tells.
	Dated bool `json:"dated,omitempty"`
	// Session is the label, and Key the hash, that entries have.
	Session     string    `json:"session,omitempty"`
	Key         string    `json:"key,omitempty"`
	KeyRepeats  bool      `json:"key_repeats,omitempty"`
	OnlyIfBegun bool      `json:"only_if_begun,omitempty"`
	Since       time.Time `json:"since,omitzero"`
	// Outcome is that of the entry, if it is a result.
	Outcome string `json:"outcome,omitempty"`
	// Refusal says that the result is dsm's own, for a call that it stopped.
	Refusal bool  `json:"refusal,omitempty"`
	Links   []Ref `json:"links,omitempty"`
	// Nonce is set on one that goes to a collector.
	Nonce digest `json:"nonce,omitzero"`

	// Either may be nil.
	intent, entry *entry

	// imported is set on a call from an [Importer], and reach on all of its operations.
	imported *imported
	reach    *reach
	// stops says that the action does not run unless this is written.
	stops bool
	// late is set on one that comes from the spool, and tried on any whose entries
	// may be in the trail already, because a commit failed halfway or a process died.
	late, tried bool
	// done says that nothing more is due. With refused set, the store will never take it.
	done    bool
	refused error
	// failure is why it was not written, and spooled whether it waits all the same.
	failure error
	spooled bool

	// waiting is the action on which a collector is to decide, and ruling what it has decided.
	waiting *Action
	ruling  *ruling
	// sending is set while it is on its way there.
	sending *sending

	effect
	relayed
}

// effect is what came of weighing an operation.
type effect struct {
	// call is the one that it began or belongs to, and written is its entry, if that was due.
	call    *callState
	written *place
	// repeated says that a call was open already.
	repeated bool
	// elsewhere says that a result is due in an earlier shard, which is draining.
	elsewhere bool
	// added counts its entries, up to the last. withheld says that one was due, but may have been removed on purpose.
	added    int
	last     *place
	withheld bool
}

// place is where an entry is. One that is only planned has an index and no ID yet.
type place struct {
	id    objects.ID
	shard string
	index int
	// seq is known only of one that this process has planned.
	seq uint64
}

func (p *place) is(other *place) bool { return p == other || !p.id.IsZero() && p.id == other.id }

// kind names the operation in a warning.
func (op *operation) kind() string {
	switch {
	case op.Outcome != "":
		return shape.TypeResult
	case op.entry == nil:
		return shape.TypeIntent
	}
	return op.entry.Type
}

// ref returns the name of an operation's intent, or if it has none of its entry.
// It is zero if that is neither written nor spooled.
func (op *operation) ref() Ref {
	at, e := op.written, op.entry
	if op.intent != nil {
		if e = op.intent; op.call != nil {
			at = op.call.at
		}
	}
	switch {
	case op.spooled:
		return op.spooledRef(e)
	case op.failure != nil || at == nil:
		return Ref{}
	}
	return Ref{ID: at.id, shard: at.shard}
}

func (op *operation) spooledRef(e *entry) Ref {
	if op.Nonce != (digest{}) {
		return Ref{time: op.Time.UnixMicro(), digest: op.Nonce}
	}
	return Ref{time: op.Time.UnixMicro(), digest: e.digest()}
}

// Ref names an entry by its ID or, if it went to the spool and so had none, by the
// time and the content that it has once it is written.
type Ref struct {
	ID objects.ID
	// shard is where the ID is, if that is known.
	shard string

	time   int64
	digest digest
}

const spooledPrefix = "spooled:"

// IsZero reports whether the ref names nothing.
func (r Ref) IsZero() bool { return r.ID.IsZero() && r.time == 0 }

func (r Ref) String() string {
	if r.time == 0 {
		return r.ID.String()
	}
	return fmt.Sprintf("%s%d:%x", spooledPrefix, r.time, r.digest)
}

// MarshalText returns what String does.
func (r Ref) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// UnmarshalText reads what String returns.
func (r *Ref) UnmarshalText(text []byte) (err error) {
	rest, spooled := strings.CutPrefix(string(text), spooledPrefix)
	if !spooled {
		r.ID, err = objects.ParseID(rest)
		return err
	}
	micros, digits, _ := strings.Cut(rest, ":")
	sum, notHex := hex.DecodeString(digits)
	if r.time, err = strconv.ParseInt(micros, 10, 64); err != nil || r.time <= 0 || notHex != nil || len(sum) != len(r.digest) {
		return fault.Invalid("%.80q is not the name of a spooled event", text)
	}
	r.digest = digest(sum)
	return nil
}
