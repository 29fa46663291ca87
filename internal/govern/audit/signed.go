package audit

import (
	"encoding/hex"
	"encoding/json"
	"io"
	"slices"

	"github.com/dsmlog/dsm/internal/base/canon"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/input"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

// MaxSigned is the size of the largest saved report that is read, in bytes.
const MaxSigned = 256 << 20

const signedSchema = "dsm.audit.signed.v1"

// Signed is a saved report.
type Signed struct {
	Schema    string          `json:"schema_version"`
	Report    json.RawMessage `json:"report"`
	Hash      string          `json:"report_hash"`
	Key       string          `json:"key"`
	Signature string          `json:"signature"`
}

// digest goes by values and not by layout, so a report may be reformatted.
func digest(report []byte) (objects.ID, error) {
	sorted, err := canon.ASCII.Append(nil, report)
	return objects.Sum(sorted), err
}

func message(hash objects.ID) []byte { return []byte("dsm audit report v1\n" + hash.String() + "\n") }

// Sign writes the saved form of the report.
func (r *Report) Sign(w io.Writer, key *keys.Private) error {
	text, err := jsonx.Marshal(r)
	if err != nil {
		return err
	}
	hash, err := digest(text)
	if err != nil {
		return err
	}
	text, err = canon.MarshalIndent(Signed{signedSchema, text, hash.String(), key.Public().String(), hex.EncodeToString(key.Sign(message(hash)))})
	if err == nil {
		_, err = w.Write(append(text, '\n'))
	}
	return err
}

// ParseSigned reads a saved report without judging it.
func ParseSigned(text []byte) (*Signed, error) {
	var s Signed
	if err := input.Decode(text, &s); err != nil {
		return nil, err
	}
	if s.Schema != signedSchema {
		return nil, fault.Invalid("it is not a report of the kind %s", signedSchema).WithHint("save one with: dsm audit --policy FILE -o REPORT")
	}
	return &s, nil
}

// Intact is the status of a saved report that is as it was signed.
const Intact = "INTACT"

// Check is the verdict on a saved report. Report is nil unless it is Intact.
type Check struct {
	Status string        `json:"status"`
	Trust  verdict.Trust `json:"trust"`
	Key    string        `json:"key"`
	Report *Report       `json:"report"`
}

// Verify checks the signature, and that the signer is one of the trusted keys, if any are given.
func (s *Signed) Verify(trusted []keys.Public) (*Check, error) {
	c := &Check{Status: string(verdict.Tampered), Trust: "file", Key: s.Key}
	hash, hashErr := digest(s.Report)
	key, keyErr := keys.ParsePublic(s.Key)
	signature, signatureErr := hex.DecodeString(s.Signature)
	switch {
	case hashErr != nil || keyErr != nil || signatureErr != nil || hash.String() != s.Hash || !key.Verify(message(hash), signature):
		return c, nil
	case slices.Contains(trusted, key):
		c.Trust = verdict.TrustPinned
	case len(trusted) > 0:
		c.Status = string(verdict.Untrusted)
		return c, nil
	}
	c.Status, c.Report = Intact, new(Report)
	return c, input.DecodeKnown(s.Report, c.Report)
}

// Headline sums the check up. An intact report may well be of a failed audit.
func (c *Check) Headline() verdict.Headline {
	h := verdict.Headline{Status: c.Status, Passed: c.Status == Intact, Unchecked: c.Trust.Unchecked()}
	if c.Report != nil {
		h.Extent = "the audit found " + c.Report.Status
	}
	return h
}
