package remote

import (
	"context"
	"errors"
	"io"
	"path"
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
// It also returns the objects that are named as tar files, for [Reader.File].
func (r *Reader) Repositories(url string) (found, tars []string, err error) {
	a, err := parseAddress(url)
	if err != nil || a.scheme != inS3 {
		return []string{a.text}, nil, err
	}
	root, err := r.session().openBucket(a)
	if err != nil {
		return nil, nil, err
	}
	for level := []*bucket{root}; len(level) > 0; {
		seen := make([]sight, len(level))
		var group errgroup.Group
		group.SetLimit(maxIdle)
		for i, b := range level {
			group.Go(func() (err error) {
				if seen[i], err = b.look(); err == nil || b == root || r.ctx.Err() != nil {
					return err
				}
				seen[i].pushedTo = true // reading it says what is wrong
				return nil
			})
		}
		if err := group.Wait(); err != nil {
			return nil, nil, err
		}
		var below []*bucket
		for i, b := range level {
			if seen[i].pushedTo {
				found = append(found, b.text)
			}
			tars, below = append(tars, seen[i].tars...), append(below, seen[i].folders...)
		}
		level = below
	}
	if found == nil && tars == nil && strings.HasSuffix(a.path, tarSuffix+"/") {
		tars = []string{a.text}
	}
	slices.Sort(found)
	slices.Sort(tars)
	return found, tars, nil
}

// File reads an object in S3 in place. A read fails if the object has been replaced since.
func (r *Reader) File(url string) (_ io.ReaderAt, size int64, _ error) {
	a, err := parseAddress(url)
	if err != nil {
		return nil, 0, err
	}
	var name string
	a.path, name = path.Split(strings.TrimSuffix(a.path, "/"))
	a.text = strings.TrimSuffix(a.text, "/"+name)
	b, err := r.session().openBucket(a)
	if err != nil {
		return nil, 0, err
	}
	size, etag, err := b.head(name)
	return &farFile{size: size, fetch: func(p []byte, offset int64) (int, error) { return b.getRangeOf(name, etag, p, offset) }}, size, err
}

const tarSuffix = ".tar"

// sight is what is right under a prefix.
type sight struct {
	pushedTo bool
	folders  []*bucket
	tars     []string
}

func (b *bucket) look() (s sight, err error) {
	const maxKeyLength = 1024
	entries, err := b.list("", false)
	for name := range entries {
		if name == manifestKey || name == dataFolder {
			s.pushedTo = true
		} else if strings.HasSuffix(name, "/") && len(b.path+name) <= maxKeyLength {
			s.folders = append(s.folders, b.under(name))
		} else if strings.HasSuffix(name, tarSuffix) {
			s.tars = append(s.tars, b.text+"/"+name)
		}
	}
	return s, err
}
