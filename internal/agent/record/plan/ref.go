package plan

import (
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/objects"
)

// Ref names an entry by its ID or, if it went to the spool and so had none, by the
// time and the content that it has once it is written.
type Ref struct {
	ID objects.ID
	// Shard is where the ID is, if that is known.
	Shard string

	Time   int64
	Digest Digest
}

const spooledPrefix = "spooled:"

// IsZero reports whether the ref names nothing.
func (r Ref) IsZero() bool { return r.ID.IsZero() && r.Time == 0 }

func (r Ref) String() string {
	if r.Time == 0 {
		return r.ID.String()
	}
	return fmt.Sprintf("%s%d:%x", spooledPrefix, r.Time, r.Digest)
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
	if r.Time, err = strconv.ParseInt(micros, 10, 64); err != nil || r.Time <= 0 || notHex != nil || len(sum) != len(r.Digest) {
		return fault.Invalid("%.80q is not the name of a spooled event", text)
	}
	r.Digest = Digest(sum)
	return nil
}
