package witness

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/base/endpoint"
	"github.com/dsmlog/dsm/internal/format/checkpoint"
	"github.com/dsmlog/dsm/internal/format/merkle"
)

// What a witness's refusal means. Any other error of [Ask] says nothing of the log.
var (
	ErrFork         = errors.New("the witness has cosigned another history under this origin")
	ErrRollback     = errors.New("the witness has cosigned a longer history under this origin")
	ErrUnregistered = errors.New("the witness does not know this origin and key")
)

// maxRounds bounds how often the witness's size may change under a request.
const maxRounds = 4

// Ask gets a witness's cosignature of c. prove shows that c extends a smaller tree.
func Ask(ctx context.Context, w checkpoint.Witness, c *checkpoint.Checkpoint, prove func(old uint64) (merkle.Proof, error),
	timeout time.Duration) (*checkpoint.Cosignature, error) {
	address, err := url.JoinPath(w.URL, addPath)
	if err != nil {
		return nil, err
	}
	r := request{checkpoint: c.Bare()}
	for range maxRounds {
		answer, err := endpoint.Post(ctx, address, contentType, r.encode(), timeout)
		if err != nil {
			return nil, err
		}
		if answer.Status != http.StatusConflict {
			return conclude(answer, w.Key, r)
		}
		seen, err := sizeIn(answer, r)
		if err != nil {
			return nil, err
		} else if seen > c.Size {
			return nil, fmt.Errorf("%w: it saw %d journal entries, and this checkpoint has %d", ErrRollback, seen, c.Size)
		}
		if r.proof, err = prove(seen); err != nil {
			return nil, err
		}
		r.old = seen
	}
	return nil, errors.New("the witness kept giving another size for this origin")
}

// sizeIn returns the witness's own size from its answer of 409.
func sizeIn(answer *endpoint.Answer, r request) (uint64, error) {
	seen, err := checkpoint.ParseSize(strings.TrimSpace(string(answer.Body)))
	switch {
	case r.old == r.checkpoint.Size && (err != nil || seen == r.old): // version 1.0.0 says so of another root at this size
		return r.old, forkAt(r.old)
	case err != nil:
		return 0, answer.Unexpected()
	}
	return seen, nil
}

func forkAt(size uint64) error {
	return fmt.Errorf("%w: the %d journal entries that it saw are not the start of this journal", ErrFork, size)
}

func conclude(answer *endpoint.Answer, key checkpoint.WitnessKey, r request) (*checkpoint.Cosignature, error) {
	switch {
	case answer.Status == http.StatusForbidden || answer.Status == http.StatusNotFound:
		return nil, fmt.Errorf("%w, or the URL is wrong: it answered %d", ErrUnregistered, answer.Status)
	case answer.Status == http.StatusUnprocessableEntity && r.old > 0:
		return nil, forkAt(r.old)
	case answer.Status != http.StatusOK:
		return nil, answer.Unexpected()
	}
	cosigned, err := checkpoint.Parse(append([]byte(r.checkpoint.Text+"\n"), answer.Body...))
	if err == nil {
		if cosignature, _ := cosigned.CosignedBy(key); cosignature != nil && cosigned.Text == r.checkpoint.Text {
			return cosignature, nil
		}
	}
	return nil, errors.New("the answer holds no valid cosignature by the key that the policy gives")
}
