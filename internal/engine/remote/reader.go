package remote

import (
	"context"
	"errors"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/format/witness"
	"github.com/dsmlog/dsm/verdict"
)

// Reader reads repositories where they are. All its reads share one set of
// credentials and connections. It is safe for concurrent use.
type Reader struct {
	ctx     context.Context
	options Options
	clients *clients
}

// NewReader reaches nothing until it is asked to.
func NewReader(ctx context.Context, options Options) *Reader {
	s := newSession(ctx, options)
	return &Reader{ctx, s.Options, s.clients}
}

func (r *Reader) session() *session {
	return &session{Options: r.options, ctx: r.ctx, clients: r.clients, marked: true}
}

// Read gives work the repository at url, which it must not keep. If work fails because a
// writer has replaced a file, or over HTTP on what looks like damage, it is run again.
func (r *Reader) Read(url string, work func(*store.Store) error) error {
	a, err := parseAddress(url)
	if err != nil {
		return err
	}
	return r.session().read(a, work)
}

// Verify checks the repository at url.
func (r *Reader) Verify(url string, how verify.Options) (report *verdict.Report, err error) {
	a, err := parseAddress(url)
	if err != nil {
		return nil, err
	}
	if how.Outside.Policy != nil && how.Outside.Silence == nil {
		how.Outside.Silence = new(witness.Silence)
	}
	s := r.session()
	err = s.read(a, func(far *store.Store) (err error) {
		how.Outside.AtHome = s.atHome
		if report, err = far.Verify(r.ctx, how); err == nil && !report.OK() {
			return errSuspect
		}
		return err
	})
	if err != nil && !errors.Is(err, errSuspect) {
		return nil, err
	}
	return report, nil
}

// Repositories returns, in order, the addresses at and under an S3 prefix that have been
// pushed to. So that none drops out of an audit, one whose manifest is gone counts, and
// so does a folder that cannot be listed. Any other address is its own one repository.
func (r *Reader) Repositories(url string) (found []string, err error) {
	a, err := parseAddress(url)
	if err != nil || a.scheme != inS3 {
		return []string{a.text}, err
	}
	root, err := r.session().openBucket(a)
	if err != nil {
		return nil, err
	}
	for level := []*bucket{root}; len(level) > 0; {
		pushedTo, below := make([]bool, len(level)), make([][]*bucket, len(level))
		var group errgroup.Group
		group.SetLimit(maxIdle)
		for i, b := range level {
			group.Go(func() (err error) {
				if pushedTo[i], below[i], err = b.look(); err == nil || b == root || r.ctx.Err() != nil {
					return err
				}
				pushedTo[i] = true // reading it says what is wrong
				return nil
			})
		}
		if err := group.Wait(); err != nil {
			return nil, err
		}
		for i, b := range level {
			if pushedTo[i] {
				found = append(found, b.text)
			}
		}
		level = slices.Concat(below...)
	}
	slices.Sort(found)
	return found, nil
}

// look says whether a prefix has been pushed to, and returns the other folders in it.
func (b *bucket) look() (pushedTo bool, folders []*bucket, err error) {
	const maxKeyLength = 1024
	entries, err := b.list("", false)
	for name := range entries {
		if name == manifestKey || name == dataFolder {
			pushedTo = true
		} else if strings.HasSuffix(name, "/") && len(b.path+name) <= maxKeyLength {
			folders = append(folders, b.under(name))
		}
	}
	return pushedTo, folders, err
}
