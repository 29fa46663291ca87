package witness

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/dsmlog/dsm/internal/base/endpoint"
	"github.com/dsmlog/dsm/internal/format/checkpoint"
	"github.com/dsmlog/dsm/internal/format/merkle"
)

// patience bounds each request of a verifier, who can do without the answer.
const patience = 2 * time.Second

// Copy is what a verifier holds of a log.
type Copy interface {
	Origin() string
	// Shown are the checkpoints to show a witness, of which it may know only one's key. The last is the largest.
	Shown() []*checkpoint.Checkpoint
	// At returns the checkpoint of a size, or nil.
	At(size uint64) *checkpoint.Checkpoint
	// Compare says whether the copy is long enough to have a checkpoint's tree, and whether it has.
	Compare(*checkpoint.Checkpoint) (reaches, agrees bool)
	Prove(from, to uint64) (merkle.Proof, error)
}

// Silence remembers the witnesses that could not be reached, so that checking many
// repositories waits for each only once. A nil one remembers nothing.
type Silence struct{ byURL sync.Map }

// Consult returns the size of the last checkpoint that a witness has cosigned, if the
// copy extends that. Otherwise it gives [ErrFork], [ErrRollback] or why it cannot tell.
func Consult(ctx context.Context, w checkpoint.Witness, held Copy, silence *Silence) (size uint64, err error) {
	if silence == nil {
		silence = new(Silence)
	}
	if earlier, silent := silence.byURL.Load(w.URL); silent {
		return 0, earlier.(error)
	}
	size, err = consult(ctx, w, held)
	if _, unreached := errors.AsType[*url.Error](err); unreached {
		silence.byURL.Store(w.URL, err)
	}
	return size, err
}

func consult(ctx context.Context, w checkpoint.Witness, held Copy) (size uint64, err error) {
	shown := held.Shown()
	err = errors.New("there is no checkpoint to show the witness")
	for _, c := range shown {
		if size, err = probe(ctx, w, c); err == nil && size == c.Size {
			return size, nil
		} else if err == nil {
			break
		} else if !errors.Is(err, ErrUnregistered) {
			return size, err
		}
	}
	// What it publishes may be older than what it has just said.
	if last := fetchLast(ctx, w, held.Origin()); last != nil && last.Size >= size {
		switch reaches, agrees := held.Compare(last); {
		case !reaches:
			return last.Size, aheadAt(last.Size)
		case !agrees:
			return last.Size, forkAt(last.Size)
		}
		return last.Size, nil
	}
	if err != nil {
		return 0, err
	}
	return settle(ctx, w, held, size, shown[len(shown)-1])
}

// settle compares a copy with a witness that has told only its size.
func settle(ctx context.Context, w checkpoint.Witness, held Copy, size uint64, latest *checkpoint.Checkpoint) (uint64, error) {
	if size == 0 {
		return 0, errors.New("the witness has cosigned nothing of this origin")
	} else if size > latest.Size {
		return size, aheadAt(size)
	}
	if same := held.At(size); same != nil {
		if now, err := probe(ctx, w, same); errors.Is(err, ErrFork) || err == nil && now == size {
			return size, err
		}
	}
	// The protocol has one way left to compare, which moves the witness on if they agree.
	ctx, cancel := context.WithTimeout(ctx, 2*patience)
	defer cancel()
	_, err := Ask(ctx, w, latest, func(from uint64) (merkle.Proof, error) { return held.Prove(from, latest.Size) }, patience)
	if err != nil {
		return size, err
	}
	return latest.Size, nil
}

func aheadAt(size uint64) error {
	return fmt.Errorf("%w: it saw a checkpoint of %d journal entries, which this copy does not reach", ErrRollback, size)
}

// probe returns a witness's size, and at that of c also compares the roots. It offers
// c as the successor of itself, which can move no witness.
func probe(ctx context.Context, w checkpoint.Witness, c *checkpoint.Checkpoint) (uint64, error) {
	address, err := url.JoinPath(w.URL, addPath)
	if err != nil {
		return 0, err
	}
	r := request{old: c.Size, checkpoint: c.Bare()}
	answer, err := endpoint.Once(ctx, http.MethodPost, address, contentType, r.encode(), patience)
	if err != nil {
		return 0, err
	} else if answer.Status == http.StatusConflict {
		return sizeIn(answer, r)
	}
	_, err = conclude(answer, w.Key, r)
	return c.Size, err
}

// fetchLast returns the checkpoint that a witness publishes as its last, or nil. Not all do.
func fetchLast(ctx context.Context, w checkpoint.Witness, origin string) *checkpoint.Checkpoint {
	address, err := url.JoinPath(w.URL, originHash(origin), "checkpoint")
	if err != nil {
		return nil
	}
	answer, err := endpoint.Once(ctx, http.MethodGet, address, "", nil, patience)
	if err != nil || answer.Status != http.StatusOK {
		return nil
	}
	last, err := checkpoint.Parse(answer.Body)
	if err != nil || last.Origin != origin {
		return nil
	}
	if cosignature, _ := last.CosignedBy(w.Key); cosignature == nil {
		return nil
	}
	return last
}
