package view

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
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/format/seqs"
	"github.com/dsmlog/dsm/objects"
)

// Served is [store.Store.Files] for another machine, which cannot be relied on to look
// away: each file opens as it would be if every erasure had been carried out.
func (v *View) Served() billy.Filesystem { return &served{Filesystem: v.Files.FS, s: v} }

type served struct {
	billy.Filesystem
	s  *View
	mu sync.Mutex
	// last is the pack that was looked at last. A reader opens each several times.
	last struct {
		name    string
		stamp   disk.Stamp
		journal *Replayed
		blanked []byte
	}
}

func (f *served) Open(name string) (billy.File, error) { return f.OpenFile(name, 0, 0) }

func (f *served) OpenFile(name string, flag int, mode fs.FileMode) (billy.File, error) {
	var blanked []byte
	var err error
	switch top, rest, _ := strings.Cut(name, "/"); {
	case top == chain.BlobsDir:
		if id, notID := objects.ParseID(strings.ReplaceAll(rest, "/", "")); notID == nil {
			if err = f.s.refuseErasedBlob(id); errors.Is(err, fault.ErrNotFound) {
				err = readfs.NotExist(name)
			}
		}
	case top == chain.PacksDir && path.Ext(name) == ".idx": // it names what the bodies held
		if blanked, err = f.blanked(strings.TrimSuffix(name, ".idx") + ".pack"); blanked != nil {
			err = readfs.NotExist(name)
		}
	case top == chain.PacksDir:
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
	p, closed := chain.ParsePackName(shard, path.Base(name))
	if !closed {
		p = chain.PackName{Shard: shard, End: seqs.Unbounded}
	}
	known, err := f.s.QuickJournal()
	if err != nil || known.Shard(shard).ErasedBelow <= p.First {
		return nil, err
	}
	if known, err = f.s.RecentJournal(); err != nil || !seqs.Overlaps(known.History(shard).Erased, seqs.Span{From: p.First, To: p.End}) {
		return nil, err
	}
	stamp, err := disk.StampOf(f.s.Files.FS, name)
	if err != nil {
		return nil, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if last := &f.last; last.name != name || last.journal != known || !last.stamp.Equal(stamp) {
		blanked, err := f.s.Files.BlankedPack(name, p, known.History(shard).Erased)
		if err != nil {
			return nil, err
		}
		last.name, last.journal, last.stamp, last.blanked = name, known, stamp, blanked
	}
	return f.last.blanked, nil
}
