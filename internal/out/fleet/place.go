package fleet

import (
	"context"
	"errors"
	"path/filepath"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/remote"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/out/bundle"
	"github.com/dsmlog/dsm/internal/out/source"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

// place is where a copy of a repository is, or should be.
type place struct {
	name   string
	packed bool
	// far is set for a URL.
	far   *remote.Reader
	store store.Options
	// err is why nothing can be read there, if the search has seen that.
	err error
}

// care says whether a tar file must be as it was written, as for [source.Read], or need not, as for [source.Examine].
type care bool

const unaltered, asItIs care = true, false

func (p *place) open(care care) (_ verify.Source, release func() error, _ error) {
	switch {
	case p.far == nil && care == unaltered:
		return source.Read(p.name, p.store)
	case p.far == nil:
		return source.Examine(p.name, p.store)
	}
	file, size, err := p.far.File(p.name)
	if err != nil {
		return nil, nil, err
	}
	f, err := bundle.Read(p.name, file, size)
	if err == nil && care == unaltered {
		err = f.Check(context.Background())
	}
	return f, func() error { return nil }, err
}

// read lends work the source, which has a Reader.
func (p *place) read(care care, work func(verify.Source) error) error {
	switch {
	case p.err != nil:
		return p.err
	case p.far != nil && !p.packed:
		return p.far.Read(p.name, func(s *store.Store) error { return work(s) })
	}
	src, release, err := p.open(care)
	if err == nil && src.Reader() == nil {
		err = errors.Join(fault.NotFound("%s is another tool's", p.name), release())
	}
	if errors.Is(err, fault.ErrNotFound) {
		return p.ruined(err)
	} else if err != nil {
		return err
	}
	return errors.Join(work(src), release())
}

// ruined is the error for what the search took for a repository, and does not open as one.
func (p *place) ruined(err error) error {
	switch {
	case p.packed:
		return fault.Damaged("%s is not a whole tar file", p.name).WithHint("use another copy of it")
	case disk.IsFile(filepath.Join(p.name, chain.MirrorFile)):
		return fault.Damaged("%s is a mirror that was never finished, or has lost its file %q", p.name, chain.FormatFile).
			WithHint("run the same dsm clone or dsm push again")
	case !disk.IsFile(filepath.Join(p.name, chain.FormatFile)):
		return fault.Damaged("%s has lost its file %q", p.name, chain.FormatFile).WithHint("restore the repository from a copy")
	}
	return err
}

func (p *place) verify(ctx context.Context, options verify.Options) (report *verdict.Report, err error) {
	if p.far != nil && !p.packed && p.err == nil {
		return p.far.Verify(p.name, options)
	}
	err = p.read(asItIs, func(src verify.Source) (err error) {
		if p.packed { // which is checked whole in any case, and need not hold the shards that are named
			options.Shards = nil
		}
		report, err = src.Verify(ctx, options)
		return err
	})
	return report, err
}

// claimedIdentity checks no signature: to claim another's identity gains a place
// nothing in a [union]. It is zero if it cannot be read, which the visit then reports.
func (p *place) claimedIdentity() (id objects.ID) {
	_ = p.read(asItIs, func(src verify.Source) error {
		first, err := src.Reader().Files.FirstEntry()
		id = first.ID
		return err
	})
	return id
}

// extent counts the entries of the shards whose ends verify.
func (p *place) extent() (entries uint64) {
	_ = p.read(asItIs, func(src verify.Source) error { // the visit reports why not
		infos, err := src.Shards()
		entries = 0
		for _, info := range infos {
			if info.Problem == "" {
				entries += info.Entries
			}
		}
		return err
	})
	return entries
}
