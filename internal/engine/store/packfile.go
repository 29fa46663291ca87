package store

import (
	"cmp"
	"errors"
	"math"
	"slices"

	"github.com/go-git/go-billy/v5"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/pack"
)

// unbounded is an end that no shard reaches.
const unbounded = math.MaxUint64

// packFile is a pack that is open for reading.
type packFile struct {
	*pack.Reader
	s    *Files
	file billy.File
	path string
	// closedPack has end unbounded for the open pack, and first unbounded too if
	// no block of it can be read.
	closedPack
	// near is the last head located, from which a neighbour is one read away.
	near    pack.Head
	spans   []pack.Span
	scanned bool
}

func (p *packFile) isOpen() bool { return p.end == unbounded }

func (p *packFile) close() {
	if p != nil {
		disk.Close(p.file)
	}
}

func (s *Files) openPackFile(path string, name closedPack) (*packFile, error) {
	file, size, err := disk.OpenSized(s.FS, path)
	if err != nil {
		return nil, err
	}
	return &packFile{Reader: pack.NewReader(file, size), s: s, file: file, path: path, closedPack: name}, nil
}

// openOpenPack returns nil if the shard has no open pack.
func (s *Files) openOpenPack(shard string) (*packFile, error) {
	p, err := s.openPackFile(openPackPath(shard), closedPack{shard: shard, first: unbounded, end: unbounded})
	if disk.Missing(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	head, err := p.Head(0)
	if isDamage(err) {
		var offset int64
		if offset, err = p.Resync(0); err == nil {
			head, err = p.Head(offset)
		}
	}
	if err == nil {
		p.first = head.First
	} else if !isDamage(err) {
		p.close()
		return nil, err
	}
	return p, nil
}

func isDamage(err error) bool {
	_, damage := errors.AsType[*pack.DamageError](err)
	return damage
}

// locate returns the head of the block that holds seq. If there is none, lost
// is the run of entries around seq that the pack cannot give.
func (p *packFile) locate(seq uint64) (head pack.Head, lost *seqRange, err error) {
	holds := func() bool { return err == nil && head.First <= seq && seq < head.End() }
	switch {
	case p.near.Size > 0 && seq == p.near.End():
		head, err = p.Head(p.near.Offset + p.near.Size)
	case p.near.Size > 0 && seq+1 == p.near.First:
		head, err = p.HeadBefore(p.near.Offset)
	case seq == p.first:
		head, err = p.Head(0)
	case p.isOpen() || seq+1 == p.end:
		head, err = p.HeadBefore(p.Size())
	}
	// The index is only a hint. What it does not find, a scan of the heads may.
	for tries := 0; !holds() && tries < 2; tries++ {
		if err != nil && !isDamage(err) {
			return head, nil, err
		}
		if err = p.loadSpans(tries > 0); err != nil {
			return head, nil, err
		}
		i, _ := slices.BinarySearchFunc(p.spans, seq+1, func(s pack.Span, end uint64) int { return cmp.Compare(s.End, end) })
		lost = &seqRange{min(p.first, seq), p.end}
		if i > 0 {
			lost.from = min(p.spans[i-1].End, seq)
		}
		if i < len(p.spans) {
			lost.to = max(p.spans[i].First, seq+1)
			head, err = p.Head(p.spans[i].Offset)
		}
	}
	if holds() {
		p.near = head
		return head, nil, nil
	}
	if isDamage(err) {
		err = nil
	}
	return head, lost, err
}

func (p *packFile) loadSpans(distrustIndex bool) (err error) {
	if p.scanned || p.spans != nil && !distrustIndex {
		return nil
	}
	if !distrustIndex && !p.isOpen() {
		p.size = p.Size()
		err = p.s.withIndex(p.closedPack, func(index *pack.Index) (err error) {
			p.spans, err = index.Spans()
			return err
		})
		if !errors.Is(err, pack.ErrBadIndex) {
			return err
		}
	}
	p.spans = nil
	for offset, next := int64(0), uint64(0); offset < p.Size(); {
		head, err := p.Head(offset)
		if isDamage(err) {
			if offset, err = p.Resync(offset); err == nil {
				continue
			}
		}
		if err != nil {
			return err
		}
		if head.First >= next {
			p.spans, next = append(p.spans, pack.Span{Offset: offset, First: head.First, End: head.End()}), head.End()
		}
		offset += head.Size
	}
	p.scanned = true
	return nil
}

// packFinder finds the pack for an entry while writers close packs and gc merges them.
type packFinder struct {
	s     *Files
	shard string
	// listing is read only when the open pack will not do, since it takes a call for each file.
	listing *listing
	// moved is set once the packs have been seen to change.
	moved bool
}

// open returns the pack that holds seq, or else the first after it, or else nil.
// If the entry is expected, it looks again until the directory stops changing.
func (f *packFinder) open(seq uint64, expected bool) (*packFile, error) {
	for steady := 0; ; {
		p, err := f.try(seq)
		if err != nil && !disk.Missing(err) {
			return nil, err
		}
		absent := p == nil || p.first == unbounded
		if err == nil && (!absent && p.first <= seq || absent && !expected) || steady == 2 {
			return p, err
		}
		p.close()
		changed, err := f.relist()
		if err != nil {
			return nil, err
		}
		if steady++; changed {
			steady = 0
		}
	}
}

func (f *packFinder) try(seq uint64) (*packFile, error) {
	if f.listing == nil {
		p, err := f.s.openOpenPack(f.shard)
		if err == nil && p != nil && p.first <= seq {
			var overtaken bool
			if overtaken, err = p.overtaken(); err == nil && !overtaken {
				return p, nil
			}
		}
		if p.close(); err != nil {
			return nil, err
		}
		if _, err := f.relist(); err != nil {
			return nil, err
		}
	}
	if later := f.listing.from(seq); len(later) > 0 {
		return f.s.openPackFile(later[0].path(), later[0])
	}
	return f.s.openOpenPack(f.shard)
}

func (f *packFinder) relist() (changed bool, err error) {
	fresh, err := f.s.listPacks(f.shard)
	if err != nil {
		return false, err
	}
	changed = f.listing != nil && !slices.Equal(f.listing.closed, fresh.closed)
	f.listing, f.moved = fresh, f.moved || changed
	return changed, nil
}

// hasFirstPack reports whether the pack with a shard's first entry is here.
func (s *Files) hasFirstPack(shard string) (bool, error) {
	first, err := (&packFinder{s: s, shard: shard}).open(0, false)
	defer first.close()
	return first != nil && first.first == 0, err
}
