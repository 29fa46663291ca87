package store

import (
	"errors"
	"fmt"
	"iter"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/pack"
	"github.com/dsmlog/dsm/verdict"
)

// seqRange is the entries from one seq up to, and not including, another.
type seqRange struct{ from, to uint64 }

// piece is a stretch of a pack file.
type piece struct {
	file string
	// fileFirst is the seq on the file's first line.
	fileFirst    uint64
	open         bool
	offset, size int64
	// block is nil if the bytes do not even say what they hold.
	block *pack.Block
	// damage says what is wrong with the bytes, if anything.
	damage string
	// torn marks damage past the pin, which is what a crash leaves. It runs to
	// the end of the file.
	torn bool
	// want is the part of the block to decode.
	want seqRange
	// erased are the entries whose bodies must not be given out.
	erased []verdict.Range
	// err is an I/O error, and ends the pieces.
	err error
}

func (p *packFile) pieceAt(offset int64, want seqRange) piece {
	pc := piece{file: p.path, fileFirst: p.first, open: p.isOpen(), offset: offset, want: want}
	pc.block, pc.err = p.Block(offset)
	if damage, ok := errors.AsType[*pack.DamageError](pc.err); ok {
		pc.damage, pc.err = damage.Error(), nil
	}
	if pc.block != nil {
		pc.size = pc.block.Size
	}
	return pc
}

// walk yields every piece of a shard from the block that holds want.from, in
// file order, whatever the pieces claim to be. It trusts no index to leave
// anything out. Entries below floor must exist.
func (s *Files) walk(shard string, want seqRange, floor uint64) iter.Seq[piece] {
	return func(yield func(piece) bool) {
		w := &walker{packFinder: packFinder{s: s, shard: shard}, yield: yield, next: want.from, to: want.to, floor: floor}
		if want.from == 0 {
			// Start from the listing, or an open pack could hide closed ones.
			if _, err := w.relist(); err != nil {
				yield(piece{err: err})
				return
			}
		}
		if err := w.run(); errors.Is(err, fault.ErrDamaged) { // a link or a pipe in a pack's place
			yield(piece{file: packDir(shard), damage: err.Error()})
		} else if err != nil {
			yield(piece{err: err})
		}
	}
}

type walker struct {
	packFinder
	yield           func(piece) bool
	next, to, floor uint64
	stopped         bool
}

func (w *walker) run() error {
	for seq, first := w.next, true; !w.stopped && seq < w.to; first = false {
		p, err := w.open(seq, seq < w.floor)
		if p == nil {
			return err
		}
		// A pack may start before seq if the caller did, or if gc has merged it
		// meanwhile. Otherwise its early blocks are out of place, and are shown.
		err = w.file(p, seq, first || w.moved)
		p.close()
		if err != nil || p.isOpen() {
			return err
		}
		seq = p.end
	}
	return nil
}

// file yields the pieces of one pack, from its start or from the block of seq.
func (w *walker) file(p *packFile, seq uint64, seek bool) error {
	var offset int64
	want := seqRange{0, w.to}
	if seek && p.first < seq {
		head, lost, err := p.locate(seq)
		if err != nil {
			return err
		}
		if want.from = seq; lost == nil {
			offset = head.Offset
		}
	}
	for offset < p.Size() && !w.stopped && w.next < w.to {
		pc := p.pieceAt(offset, want)
		switch {
		case pc.err != nil:
			return pc.err
		case pc.damage != "" && pc.open && w.next >= w.floor:
			pc.torn, pc.block, pc.size = true, nil, p.Size()-offset
		case pc.block == nil:
			resumed, err := p.Resync(offset)
			if err != nil {
				return err
			}
			pc.size = resumed - offset
		case !pc.open && (pc.block.First < p.first || pc.block.End() > p.end):
			pc.damage = fmt.Sprintf("at byte %d, the block lies outside the entries that the file's name gives", offset)
		}
		offset += pc.size
		if pc.block != nil {
			if pc.block.End() <= want.from && w.next == seq {
				continue
			}
			w.next = max(w.next, pc.block.End())
		}
		w.stopped = !w.yield(pc)
		want.from = 0
	}
	if !p.isOpen() && w.next < min(p.end, w.to) && !w.stopped {
		w.stopped = !w.yield(piece{file: p.path, fileFirst: p.first, offset: offset, damage: "the file ends before the last entry that its name gives"})
	}
	return nil
}

// walkPack yields the pieces of one pack alone.
func walkPack(p *packFile, to uint64) iter.Seq[piece] {
	return func(yield func(piece) bool) {
		w := &walker{yield: yield, to: to, floor: unbounded}
		if err := w.file(p, 0, false); err != nil {
			yield(piece{err: err})
		}
	}
}

// walkFile is walkPack for a file that holds a pack, wherever that lies.
func (s *Files) walkFile(file string, of closedPack, to uint64) iter.Seq[piece] {
	return func(yield func(piece) bool) {
		p, err := s.openPackFile(file, of)
		if err != nil {
			yield(piece{err: err})
			return
		}
		defer p.close()
		walkPack(p, to)(yield)
	}
}

// walkPacks yields the pieces of packs that follow one another, through an edit if one is given.
func (s *Files) walkPacks(packs []closedPack, to uint64, edit func(piece) piece) iter.Seq[piece] {
	return func(yield func(piece) bool) {
		for _, p := range packs {
			for pc := range s.walkFile(p.path(), p, to) {
				if edit != nil {
					pc = edit(pc)
				}
				if !yield(pc) || pc.err != nil {
					return
				}
			}
		}
	}
}

// fetch yields the blocks that hold the given entries, forwards or backwards.
// For entries that it cannot find it yields a piece without a block, whose want
// is those entries. The ranges come in the order of reading.
func (s *Files) fetch(shard string, ranges iter.Seq2[seqRange, error], backwards bool) iter.Seq[piece] {
	return func(yield func(piece) bool) {
		f := &fetcher{packFinder: packFinder{s: s, shard: shard}}
		defer func() { f.current.close() }()
		for left, err := range ranges {
			if err != nil {
				yield(piece{err: err})
				return
			}
			for left.from < left.to {
				seq := left.from
				if backwards {
					seq = left.to - 1
				}
				pc := f.pieceOf(seq)
				pc.want = seqRange{max(pc.want.from, left.from), min(pc.want.to, left.to)}
				if !yield(pc) || pc.err != nil {
					return
				}
				if backwards {
					left.to = pc.want.from
				} else {
					left.from = pc.want.to
				}
			}
		}
	}
}

type fetcher struct {
	packFinder
	current *packFile
}

func (f *fetcher) pieceOf(seq uint64) piece {
	if p := f.current; p == nil || seq < p.first || seq >= p.end {
		p.close()
		var err error
		if f.current, err = f.open(seq, true); err != nil {
			return piece{err: err}
		}
	}
	p := f.current
	if p == nil || seq < p.first {
		gap := seqRange{0, unbounded}
		if p != nil {
			gap.to = p.first
		}
		if earlier := len(f.listing.closed) - len(f.listing.from(seq)); earlier > 0 {
			gap.from = f.listing.closed[earlier-1].end
		}
		return piece{file: packDir(f.shard), want: gap, damage: "no pack holds them"}
	}
	head, lost, err := p.locate(seq)
	if err != nil {
		return piece{err: err}
	}
	if lost != nil {
		return piece{file: p.path, want: *lost, damage: "no sound block holds them"}
	}
	return p.pieceAt(head.Offset, seqRange{head.First, head.End()})
}

// whole is the ranges for reading all of r.
func whole(r seqRange) iter.Seq2[seqRange, error] {
	return func(yield func(seqRange, error) bool) { yield(r, nil) }
}
