package crashfs

import (
	"bytes"
	"io/fs"
	"sync"
	"time"
)

const sectorSize = 512

// A volume is the state that the views of one filesystem share.
type volume struct {
	mu       sync.Mutex
	unlocked *sync.Cond // signalled when a file lock is released
	root     *node
	pending  []dirChange // unsynced, oldest first
	epoch    time.Time
	clock    uint64 // numbers inodes and orders changes
}

// A node is a file or a directory.
type node struct {
	inode   uint64
	mode    fs.FileMode
	modTime time.Time
	holders map[*file]bool // who holds a lock, and whether it is exclusive

	data, durableData []byte
	pending           []dataChange // unsynced, oldest first

	children        map[string]*node
	durableChildren map[string]link
}

// A dataChange is one version of one sector, or a truncation to offset.
type dataChange struct {
	offset    int
	sector    []byte // nil for a truncation
	abandoned bool   // by a failed Sync
}

// A link sets one name in a directory. A nil target removes the name.
type link struct {
	dir    *node
	name   string
	target *node
	order  uint64
}

// A dirChange is a set of links that persist together. Syncing the directory of
// the first makes it durable.
type dirChange []link

func newVolume(epoch time.Time, clock uint64) *volume {
	v := &volume{epoch: epoch, clock: clock}
	v.unlocked = sync.NewCond(&v.mu)
	return v
}

func (v *volume) newNode(mode fs.FileMode) *node {
	n := &node{mode: mode}
	v.touch(n)
	n.inode = v.clock
	if mode.IsDir() {
		n.children, n.durableChildren = map[string]*node{}, map[string]link{}
	}
	return n
}

func (v *volume) touch(n *node) {
	v.clock++
	n.modTime = v.epoch.Add(time.Duration(v.clock) * time.Microsecond)
}

func (v *volume) relink(change ...link) {
	for i, l := range change {
		v.touch(l.dir)
		change[i].order = v.clock
		if l.target == nil {
			delete(l.dir.children, l.name)
		} else {
			l.dir.children[l.name] = l.target
		}
	}
	v.pending = append(v.pending, change)
}

func (c dirChange) persist() {
	for _, l := range c {
		if l.order > l.dir.durableChildren[l.name].order {
			l.dir.durableChildren[l.name] = l
		}
	}
}

func (v *volume) syncDir(dir *node) {
	var rest []dirChange
	for _, change := range v.pending {
		if change[0].dir == dir {
			change.persist()
		} else {
			rest = append(rest, change)
		}
	}
	v.pending = rest
}

func (n *node) write(p []byte, offset int) {
	if len(p) == 0 {
		return
	}
	n.data = writeAt(n.data, p, offset)
	for start := offset - offset%sectorSize; start < offset+len(p); start += sectorSize {
		sector := bytes.Clone(n.data[start:min(start+sectorSize, len(n.data))])
		n.pending = append(n.pending, dataChange{offset: start, sector: sector})
	}
}

func (n *node) truncate(size int) {
	n.data = resize(n.data, size)
	n.pending = append(n.pending, dataChange{offset: size})
}

func (n *node) syncData() {
	for _, change := range n.pending {
		if !change.abandoned {
			n.durableData = change.apply(n.durableData)
		}
	}
	n.durableData, n.pending = resize(n.durableData, len(n.data)), nil
}

func (n *node) abandonWrites() {
	for i := range n.pending {
		n.pending[i].abandoned = n.pending[i].sector != nil
	}
}

func (c dataChange) apply(data []byte) []byte {
	if c.sector == nil {
		return resize(data, c.offset)
	}
	return writeAt(data, c.sector, c.offset)
}

func writeAt(data, p []byte, offset int) []byte {
	data = resize(data, max(len(data), offset+len(p)))
	copy(data[offset:], p)
	return data
}

func resize(data []byte, size int) []byte {
	if size <= len(data) {
		return data[:size]
	}
	return append(data, make([]byte, size-len(data))...)
}

type fileInfo struct {
	name    string
	size    int64
	mode    fs.FileMode
	modTime time.Time
	inode   uint64
}

func (n *node) info(name string) fs.FileInfo {
	return fileInfo{name, int64(len(n.data)), n.mode, n.modTime, n.inode}
}

func (i fileInfo) Name() string       { return i.name }
func (i fileInfo) Size() int64        { return i.size }
func (i fileInfo) Mode() fs.FileMode  { return i.mode }
func (i fileInfo) ModTime() time.Time { return i.modTime }
func (i fileInfo) IsDir() bool        { return i.mode.IsDir() }

// Sys returns the inode number, which stands in for os.SameFile.
func (i fileInfo) Sys() any { return i.inode }
