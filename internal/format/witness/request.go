// Package witness speaks both sides of the C2SP tlog-witness protocol.
//
// A witness remembers one checkpoint of each log, and cosigns only those that
// extend it. So a log cannot get two histories cosigned.
package witness

import (
	"bytes"
	"fmt"
	"strings"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/checkpoint"
	"github.com/dsmlog/dsm/internal/format/merkle"
)

const (
	addPath     = "/add-checkpoint"
	maxProof    = 63
	contentType = "text/plain; charset=utf-8"
)

// request asks for a cosignature. The proof leads from the size that the witness
// last cosigned.
type request struct {
	old        uint64
	proof      merkle.Proof
	checkpoint *checkpoint.Checkpoint
}

func (r request) encode() []byte {
	body := fmt.Appendf(nil, "old %d\n", r.old)
	for _, hash := range r.proof {
		body = fmt.Appendf(body, "%s\n", hash)
	}
	return append(append(body, '\n'), r.checkpoint.Note()...)
}

func parseRequest(body []byte) (r request, err error) {
	head, signed, _ := bytes.Cut(body, []byte("\n\n"))
	lines := strings.Split(string(head), "\n")
	size, ok := strings.CutPrefix(lines[0], "old ")
	if !ok || len(lines) > 1+maxProof {
		return r, fault.Invalid("want the line \"old SIZE\", at most %d hashes, an empty line and a checkpoint", maxProof)
	}
	if r.old, err = checkpoint.ParseSize(size); err != nil {
		return r, err
	}
	for _, line := range lines[1:] {
		hash, err := tlog.ParseHash(line)
		if err != nil {
			return r, fault.Invalid("%.60q is not 32 bytes in base64", line)
		}
		r.proof = append(r.proof, hash)
	}
	r.checkpoint, err = checkpoint.Parse(signed)
	return r, err
}
