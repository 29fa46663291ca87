package store

import (
	"bytes"
	"errors"
	"io/fs"
	"path"
	"strings"
	"sync"

	"github.com/go-git/go-billy/v5"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/readfs"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

// Served is [Store.Files] for another machine, which cannot be relied on to look
// away: each file opens as it would be if every erasure had been carried out.
func (s *View) Served() billy.Filesystem { return &served{Filesystem: s.FS, s: s} }

type served struct {
	billy.Filesystem
	s  *View
	mu sync.Mutex
	// last is the pack that was looked at last. A reader opens each several times.
	last struct {
		name    string
		stamp   disk.Stamp
		journal *replayed
		blanked []byte
	}
}

func (f *served) Open(name string) (billy.File, error) { return f.OpenFile(name, 0, 0) }

func (f *served) OpenFile(name string, flag int, mode fs.FileMode) (billy.File, error) {
	var blanked []byte
	var err error
	switch top, rest, _ := strings.Cut(name, "/"); {
	case top == blobsDir:
		if id, notID := objects.ParseID(strings.ReplaceAll(rest, "/", "")); notID == nil {
			if err = f.s.refuseErasedBlob(id); errors.Is(err, fault.ErrNotFound) {
				err = readfs.NotExist(name)
			}
		}
	case top == packsDir && path.Ext(name) == ".idx": // it names what the bodies held
		if blanked, err = f.blanked(strings.TrimSuffix(name, ".idx") + ".pack"); blanked != nil {
			err = readfs.NotExist(name)
		}
	case top == packsDir:
		blanked, err = f.blanked(name)
	}
	if err != nil {
		return nil, err
	} else if blanked != nil {
		return readfs.NewFile(name, bytes.NewReader(blanked), int64(len(blanked))), nil
	}
	return f.Filesystem.OpenFile(name, flag, mode)
}

// blanked returns a pack without its erased bodies, or nil if it holds none.
func (f *served) blanked(name string) ([]byte, error) {
	shard := path.Base(path.Dir(name))
	p, closed := parsePackName(shard, path.Base(name))
	if !closed {
		p = closedPack{shard: shard, end: unbounded}
	}
	known, err := f.s.quickJournal()
	if err != nil || known.Shard(shard).ErasedBelow <= p.first {
		return nil, err
	}
	if known, err = f.s.fullJournal(); err != nil || !overlaps(known.History(shard).Erased, seqRange{p.first, p.end}) {
		return nil, err
	}
	stamp, err := disk.StampOf(f.s.FS, name)
	if err != nil {
		return nil, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if last := &f.last; last.name != name || last.journal != known || !last.stamp.Equal(stamp) {
		blanked, err := f.s.blankedPack(name, p, known.History(shard).Erased)
		if err != nil {
			return nil, err
		}
		last.name, last.journal, last.stamp, last.blanked = name, known, stamp, blanked
	}
	return f.last.blanked, nil
}

// blankedPack puts zeros, which are as damaged, for damaged bytes that may hold an erased body.
func (s *Files) blankedPack(name string, of closedPack, erased []verdict.Range) ([]byte, error) {

	var data []byte
	changed, next, blank := false, of.first, blanker(erased)
	for pc := range s.walkFile(name, of, unbounded) {
		if pc.err != nil {
			return nil, pc.err
		}
		size, stored := pc.size, pc.block
		if pc = blank(pc); pc.damage == "" {
			data, next, changed = append(data, pc.block.Stored...), pc.block.End(), changed || pc.block != stored
		} else {
			data, changed = append(data, make([]byte, size)...), changed || overlaps(erased, seqRange{next, of.end})
		}
	}
	if !changed {
		return nil, nil
	}
	return data, nil
}
