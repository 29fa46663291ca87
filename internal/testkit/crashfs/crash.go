package crashfs

import (
	"bytes"
	"maps"
	"math/rand/v2"
	"path"
	"slices"
)

// Clone returns an independent copy of the filesystem as the next process finds
// it after a kill: no locks are held, and what was unsynced is still unsynced.
func (f *FS) Clone() *FS {
	v := f.volume
	v.mu.Lock()
	defer v.mu.Unlock()
	clone, copies := newVolume(v.epoch, v.clock), nodeCopies{}
	clone.root = copies.node(v.root)
	for _, change := range v.pending {
		var links dirChange
		for _, l := range change {
			links = append(links, copies.link(l))
		}
		clone.pending = append(clone.pending, links)
	}
	return &FS{volume: clone, base: f.base}
}

// PowerCut returns an independent copy of the filesystem as it is found after a
// power cut. It holds all synced state, and each unsynced change with
// probability share. The same seed gives the same result.
func (f *FS) PowerCut(share float64, seed uint64) *FS {
	after := f.Clone()
	cut := powerCut{share, rand.New(rand.NewPCG(seed, 0))}
	for _, change := range after.volume.pending {
		if cut.keeps() {
			change.persist()
		}
	}
	after.volume.pending = nil
	cut.revert(after.volume.root)
	return after
}

// Files returns the content of every file, by path.
func (f *FS) Files() map[string][]byte {
	f.volume.mu.Lock()
	defer f.volume.mu.Unlock()
	files := map[string][]byte{}
	var walk func(name string, n *node)
	walk = func(name string, n *node) {
		if !n.mode.IsDir() {
			files[name] = bytes.Clone(n.data)
		}
		for child, c := range n.children {
			walk(path.Join(name, child), c)
		}
	}
	if root, err := f.volume.find(f.base); err == nil {
		walk("", root)
	}
	return files
}

type nodeCopies map[*node]*node

func (copies nodeCopies) node(n *node) *node {
	if c, done := copies[n]; done || n == nil {
		return c
	}
	c := &node{
		inode: n.inode, mode: n.mode, modTime: n.modTime,
		data: bytes.Clone(n.data), durableData: bytes.Clone(n.durableData), pending: slices.Clone(n.pending),
		children: maps.Clone(n.children), durableChildren: maps.Clone(n.durableChildren),
	}
	copies[n] = c
	for name, child := range n.children {
		c.children[name] = copies.node(child)
	}
	for name, l := range n.durableChildren {
		c.durableChildren[name] = copies.link(l)
	}
	return c
}

func (copies nodeCopies) link(l link) link {
	l.dir, l.target = copies.node(l.dir), copies.node(l.target)
	return l
}

type powerCut struct {
	share  float64
	random *rand.Rand
}

func (c powerCut) keeps() bool { return c.random.Float64() < c.share }

// revert makes what is visible of n, and below it, equal to what survives.
func (c powerCut) revert(n *node) {
	if !n.mode.IsDir() {
		n.durableData, n.pending = c.survivingData(n), nil
		n.data = bytes.Clone(n.durableData)
		return
	}
	clear(n.children)
	for _, name := range slices.Sorted(maps.Keys(n.durableChildren)) {
		if child := n.durableChildren[name].target; child != nil {
			n.children[name] = child
			c.revert(child)
		}
	}
}

func (c powerCut) survivingData(n *node) []byte {
	data := n.durableData
	synced := len(data)
	for _, change := range n.pending {
		switch {
		case c.keeps():
			data = change.apply(data)
		case c.keeps(): // the size was written, and the sector was not
			data = resize(data, max(len(data), change.offset+len(change.sector)))
		}
	}
	if grown := len(data) - synced; grown > 0 && !c.keeps() {
		data = data[:synced+c.random.IntN(grown+1)]
	}
	return data
}
