package chain

import (
	"cmp"
	"errors"
	"slices"

	"github.com/go-git/go-billy/v5"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/format/seqs"
	"github.com/dsmlog/dsm/pack"
)

// PackFile is a pack that is open for reading.
type PackFile struct {
	*pack.Reader
	s    *Files
	file billy.File
	Path string
	// PackName has end unbounded for the open pack, and first unbounded too if
	// no block of it can be read.
	PackName
	// near is the last head located, from which a neighbour is one read away.
	near    pack.Head
	spans   []pack.Span
	scanned bool
}

// IsOpen reports whether it is the pack that takes appends.
func (p *PackFile) IsOpen() bool { return p.End == seqs.Unbounded }

// Close accepts nil.
func (p *PackFile) Close() {
	if p != nil {
		disk.Close(p.file)
	}
}

// OpenPackFile opens a file that holds a pack, wherever that lies.
func (files *Files) OpenPackFile(path string, name PackName) (*PackFile, error) {
	file, size, err := disk.OpenSized(files.FS, path)
	if err != nil {
		return nil, err
	}
	return &PackFile{Reader: pack.NewReader(file, size), s: files, file: file, Path: path, PackName: name}, nil
}

// OpenOpenPack returns nil if the shard has no open pack.
func (files *Files) OpenOpenPack(shard string) (*PackFile, error) {
	p, err := files.OpenPackFile(OpenPackPath(shard), PackName{Shard: shard, First: seqs.Unbounded, End: seqs.Unbounded})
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
		p.First = head.First
	} else if !isDamage(err) {
		p.Close()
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
func (p *PackFile) locate(seq uint64) (head pack.Head, lost *seqs.Span, err error) {
	holds := func() bool { return err == nil && head.First <= seq && seq < head.End() }
	switch {
	case p.near.Size > 0 && seq == p.near.End():
		head, err = p.Head(p.near.Offset + p.near.Size)
	case p.near.Size > 0 && seq+1 == p.near.First:
		head, err = p.HeadBefore(p.near.Offset)
	case seq == p.First:
		head, err = p.Head(0)
	case p.IsOpen() || seq+1 == p.End:
		head, err = p.HeadBefore(p.Size())
		// The open pack has no index, and what is new in it is asked for most.
		for p.IsOpen() && p.spans == nil && err == nil && seq < head.First && head.First-seq < seq-min(seq, p.First) {
			head, err = p.HeadBefore(head.Offset)
		}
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
		lost = &seqs.Span{From: min(p.First, seq), To: p.End}
		if i > 0 {
			lost.From = min(p.spans[i-1].End, seq)
		}
		if i < len(p.spans) {
			lost.To = max(p.spans[i].First, seq+1)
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

func (p *PackFile) loadSpans(distrustIndex bool) (err error) {
	if p.scanned || p.spans != nil && !distrustIndex {
		return nil
	}
	if !distrustIndex && !p.IsOpen() {
		p.Bytes = p.Size()
		err = p.s.withIndex(p.PackName, func(index *pack.Index) (err error) {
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
func (f *packFinder) open(seq uint64, expected bool) (*PackFile, error) {
	for steady := 0; ; {
		p, err := f.try(seq)
		if err != nil && !disk.Missing(err) {
			return nil, err
		}
		absent := p == nil || p.First == seqs.Unbounded
		if err == nil && (!absent && p.First <= seq || absent && !expected) || steady == 2 {
			return p, err
		}
		p.Close()
		changed, err := f.relist()
		if err != nil {
			return nil, err
		}
		if steady++; changed {
			steady = 0
		}
	}
}

func (f *packFinder) try(seq uint64) (*PackFile, error) {
	if f.listing == nil {
		p, err := f.s.OpenOpenPack(f.shard)
		if err == nil && p != nil && p.First <= seq {
			var overtaken bool
			if overtaken, err = p.Overtaken(); err == nil && !overtaken {
				return p, nil
			}
		}
		if p.Close(); err != nil {
			return nil, err
		}
		if _, err := f.relist(); err != nil {
			return nil, err
		}
	}
	if later := f.listing.From(seq); len(later) > 0 {
		return f.s.OpenPackFile(later[0].Path(), later[0])
	}
	return f.s.OpenOpenPack(f.shard)
}

func (f *packFinder) relist() (changed bool, err error) {
	fresh, err := f.s.ListPacks(f.shard)
	if err != nil {
		return false, err
	}
	changed = f.listing != nil && !slices.Equal(f.listing.Closed, fresh.Closed)
	f.listing, f.moved = fresh, f.moved || changed
	return changed, nil
}

// HasFirstPack reports whether the pack with a shard's first entry is here.
func (files *Files) HasFirstPack(shard string) (bool, error) {
	first, err := (&packFinder{s: files, shard: shard}).open(0, false)
	defer first.Close() //nolint:staticcheck // it accepts nil
	return first != nil && first.First == 0, err
}

// Overtaken reports whether an open pack starts inside a closed one. It has then just
// been closed or, under the shard's lock, is stale: it has come back from a backup.
func (p *PackFile) Overtaken() (bool, error) {
	if p == nil || p.First == seqs.Unbounded {
		return false, nil
	}
	names, err := disk.Names(p.s.FS, PackDir(p.Shard))
	return slices.ContainsFunc(names, func(name string) bool {
		closed, ok := ParsePackName(p.Shard, name)
		return ok && closed.End > p.First
	}), err
}
