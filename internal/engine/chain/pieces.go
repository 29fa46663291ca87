package chain

import (
	"bytes"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/seqs"
	"github.com/dsmlog/dsm/pack"
	"github.com/dsmlog/dsm/verdict"
)

// Piece is a stretch of a pack file.
type Piece struct {
	File string
	// fileFirst is the seq on the file's first line.
	fileFirst    uint64
	Open         bool
	Offset, Size int64
	// Block is nil if the bytes do not even say what they hold.
	Block *pack.Block
	// Damage says what is wrong with the bytes, if anything.
	Damage string
	// torn marks damage past the pin, which is what a crash leaves. It runs to
	// the end of the file.
	torn bool
	// Want is the part of the block to decode.
	Want seqs.Span
	// Erased are the entries whose bodies must not be given out.
	Erased []verdict.Range
	// Err is an I/O error, and ends the pieces.
	Err error
}

// PlainSize returns the size of the piece's lines.
func (pc Piece) PlainSize() int {
	if pc.Block == nil {
		return 0
	}
	return pc.Block.PlainSize
}

func (p *PackFile) pieceAt(offset int64, want seqs.Span) Piece {
	pc := Piece{File: p.Path, fileFirst: p.First, Open: p.IsOpen(), Offset: offset, Want: want}
	pc.Block, pc.Err = p.Block(offset)
	if damage, ok := errors.AsType[*pack.DamageError](pc.Err); ok {
		pc.Damage, pc.Err = damage.Error(), nil
	}
	if pc.Block != nil {
		pc.Size = pc.Block.Size
	}
	return pc
}

// Walk yields every piece of a shard from the block that holds want.from, in
// file order, whatever the pieces claim to be. It trusts no index to leave
// anything out. Entries below floor must exist.
func (files *Files) Walk(shard string, want seqs.Span, floor uint64) iter.Seq[Piece] {
	return func(yield func(Piece) bool) {
		w := &walker{packFinder: packFinder{s: files, shard: shard}, yield: yield, next: want.From, to: want.To, floor: floor}
		if want.From == 0 {
			// Start from the listing, or an open pack could hide closed ones.
			if _, err := w.relist(); err != nil {
				yield(Piece{Err: err})
				return
			}
		}
		if err := w.run(); errors.Is(err, fault.ErrDamaged) { // a link or a pipe in a pack's place
			yield(Piece{File: PackDir(shard), Damage: err.Error()})
		} else if err != nil {
			yield(Piece{Err: err})
		}
	}
}

type walker struct {
	packFinder
	yield           func(Piece) bool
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
		p.Close()
		if err != nil || p.IsOpen() {
			return err
		}
		seq = p.End
	}
	return nil
}

// file yields the pieces of one pack, from its start or from the block of seq.
func (w *walker) file(p *PackFile, seq uint64, seek bool) error {
	var offset int64
	want := seqs.Span{From: 0, To: w.to}
	if seek && p.First < seq {
		head, lost, err := p.locate(seq)
		if err != nil {
			return err
		}
		if want.From = seq; lost == nil {
			offset = head.Offset
		}
	}
	for offset < p.Size() && !w.stopped && w.next < w.to {
		pc := p.pieceAt(offset, want)
		switch {
		case pc.Err != nil:
			return pc.Err
		case pc.Damage != "" && pc.Open && w.next >= w.floor:
			pc.torn, pc.Block, pc.Size = true, nil, p.Size()-offset
		case pc.Block == nil:
			resumed, err := p.Resync(offset)
			if err != nil {
				return err
			}
			pc.Size = resumed - offset
		case !pc.Open && (pc.Block.First < p.First || pc.Block.End() > p.End):
			pc.Damage = fmt.Sprintf("at byte %d, the block lies outside the entries that the file's name gives", offset)
		}
		offset += pc.Size
		if pc.Block != nil {
			if pc.Block.End() <= want.From && w.next == seq {
				continue
			}
			w.next = max(w.next, pc.Block.End())
		}
		w.stopped = !w.yield(pc)
		want.From = 0
	}
	if !p.IsOpen() && w.next < min(p.End, w.to) && !w.stopped {
		w.stopped = !w.yield(Piece{File: p.Path, fileFirst: p.First, Offset: offset, Damage: "the file ends before the last entry that its name gives"})
	}
	return nil
}

// walkPack yields the pieces of one pack alone.
func walkPack(p *PackFile, to uint64) iter.Seq[Piece] {
	return func(yield func(Piece) bool) {
		w := &walker{yield: yield, to: to, floor: seqs.Unbounded}
		if err := w.file(p, 0, false); err != nil {
			yield(Piece{Err: err})
		}
	}
}

// WalkFile is walkPack for a file that holds a pack, wherever that lies.
func (files *Files) WalkFile(file string, of PackName, to uint64) iter.Seq[Piece] {
	return func(yield func(Piece) bool) {
		p, err := files.OpenPackFile(file, of)
		if err != nil {
			yield(Piece{Err: err})
			return
		}
		defer p.Close()
		walkPack(p, to)(yield)
	}
}

// walkPacks yields the pieces of packs that follow one another, through an edit if one is given.
func (files *Files) walkPacks(packs []PackName, to uint64, edit func(Piece) Piece) iter.Seq[Piece] {
	return func(yield func(Piece) bool) {
		for _, p := range packs {
			for pc := range files.WalkFile(p.Path(), p, to) {
				if edit != nil {
					pc = edit(pc)
				}
				if !yield(pc) || pc.Err != nil {
					return
				}
			}
		}
	}
}

// Fetch yields the blocks that hold the given entries, forwards or backwards.
// For entries that it cannot find it yields a piece without a block, whose want
// is those entries. The ranges come in the order of reading.
func (files *Files) Fetch(shard string, ranges iter.Seq2[seqs.Span, error], backwards bool) iter.Seq[Piece] {
	return func(yield func(Piece) bool) {
		f := &fetcher{packFinder: packFinder{s: files, shard: shard}}
		defer func() { f.current.Close() }()
		for left, err := range ranges {
			if err != nil {
				yield(Piece{Err: err})
				return
			}
			for left.From < left.To {
				seq := left.From
				if backwards {
					seq = left.To - 1
				}
				pc := f.pieceOf(seq)
				pc.Want = seqs.Span{From: max(pc.Want.From, left.From), To: min(pc.Want.To, left.To)}
				if !yield(pc) || pc.Err != nil {
					return
				}
				if backwards {
					left.To = pc.Want.From
				} else {
					left.From = pc.Want.To
				}
			}
		}
	}
}

type fetcher struct {
	packFinder
	current *PackFile
}

func (f *fetcher) pieceOf(seq uint64) Piece {
	if p := f.current; p == nil || seq < p.First || seq >= p.End {
		p.Close()
		var err error
		if f.current, err = f.open(seq, true); err != nil {
			return Piece{Err: err}
		}
	}
	p := f.current
	if p == nil || seq < p.First {
		gap := seqs.Span{From: 0, To: seqs.Unbounded}
		if p != nil {
			gap.To = p.First
		}
		if earlier := len(f.listing.Closed) - len(f.listing.From(seq)); earlier > 0 {
			gap.From = f.listing.Closed[earlier-1].End
		}
		return Piece{File: PackDir(f.shard), Want: gap, Damage: "no pack holds them"}
	}
	head, lost, err := p.locate(seq)
	if err != nil {
		return Piece{Err: err}
	}
	if lost != nil {
		return Piece{File: p.Path, Want: *lost, Damage: "no sound block holds them"}
	}
	return p.pieceAt(head.Offset, seqs.Span{From: head.First, To: head.End()})
}

// Whole is the ranges for reading all of r.
func Whole(r seqs.Span) iter.Seq2[seqs.Span, error] {
	return func(yield func(seqs.Span, error) bool) { yield(r, nil) }
}

// Trimmed returns a piece to be decoded whole, whose block holds only the wanted
// entries. The origin may have joined them with others into one block.
func Trimmed(pc Piece, wanted seqs.Span) Piece {
	b := pc.Block
	if pc.Want = (seqs.Span{From: 0, To: seqs.Unbounded}); b == nil || pc.Damage != "" {
		return pc
	}
	from, to := max(b.First, wanted.From), min(b.End(), wanted.To)
	if from >= to || to-from == uint64(b.Count) {
		return pc
	}
	lines, err := b.Lines(nil)
	if err != nil || bytes.Count(lines, newline) != 2*b.Count {
		return pc // the check will say so
	}
	skip := func(entries uint64) (rest []byte) {
		rest = lines
		for range 2 * entries {
			_, rest = cutLine(rest)
		}
		return rest
	}
	kept := skip(from - b.First)
	contents := pack.Contents{First: from, Count: int(to - from), Lines: kept[:len(kept)-len(skip(to-b.First))],
		Signatures: slices.DeleteFunc(slices.Clone(b.Signatures), func(s pack.Signature) bool { return s.Last < from || s.Last >= to })}
	if pc.Block, err = blockOf(&contents); err != nil {
		pc.Block, pc.Damage = nil, err.Error()
	}
	return pc
}
