package collector

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"maps"
	"os"
	"sync"

	"github.com/go-git/go-billy/v5"

	"github.com/dsmlog/dsm/internal/agent/record/plan"
	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
)

const (
	// windowSlots leaves room, past a million, for commits that fail.
	windowSlots = 1<<20 + 1<<17

	windowFile = chain.UnsharedDir + "/idempotency"
	syncedFile = windowFile + "-synced"
	slotBytes  = 32
)

// window says where the entries of the latest idempotency keys should be. It is only a hint:
// a key counts once the trail is seen to have that entry, which an erasure does not change.
//
// So a hint is written ahead of its commit, and needs no fsync of its own. The file is a
// ring of slots, and what a power cut takes from it is read back from the entries' metadata.
// In memory each slot takes 12 bytes, in hash chains that run from the newest to the oldest
// and end where the ring has overtaken them, so that nothing is ever deleted.
type window struct {
	fs   billy.Filesystem
	file billy.File
	size uint64
	seed maphash.Seed

	mu sync.Mutex
	// end is the position of the next hint. Its slot is that modulo size.
	end uint64
	// newest has a slot plus one for each bucket, and links something for each slot.
	newest []uint32
	links  []link
	// reached has, by shard, the seq below which each key has its hint.
	reached map[string]uint64
	dirty   bool

	// atStart is what was known to be durable when the window was opened.
	atStart synced
}

// synced is the content of syncedFile: the ring's end at its last fsync, and what that had reached.
type synced struct {
	End     uint64            `json:"end"`
	Reached map[string]uint64 `json:"reached"`
}

type link struct {
	hash uint32
	// older is how many positions before it the next of its bucket is, or 0.
	older uint32
}

// hint is a slot: the tag, the start of the ID, the seq, and the ring's lap from 1.
type hint struct {
	tag plan.Tag
	id  [8]byte
	seq uint64
}

func (h hint) appendTo(slots []byte, lap uint64) []byte {
	slots = binary.LittleEndian.AppendUint64(append(append(slots, h.tag[:]...), h.id[:]...), h.seq)
	return binary.LittleEndian.AppendUint32(slots, uint32(lap+1))
}

func parseSlot(slot []byte) (h hint, lap uint64, used bool) {
	lap = uint64(binary.LittleEndian.Uint32(slot[28:]))
	return hint{plan.Tag(slot), [8]byte(slot[12:]), binary.LittleEndian.Uint64(slot[20:])}, lap - 1, lap > 0
}

// openWindow holds the file's lock until close, since two collectors would not know each other's keys.
func openWindow(fs billy.Filesystem, size uint64) (_ *window, err error) {
	w := &window{fs: fs, size: size, seed: maphash.MakeSeed(), newest: make([]uint32, size), links: make([]link, size)}
	if err := disk.MakeDir(fs, chain.UnsharedDir); err != nil {
		return nil, err
	} else if w.file, err = disk.Open(fs, windowFile, os.O_RDWR|os.O_CREATE); err != nil {
		return nil, err
	}
	locked, err := disk.TryLock(w.file, true)
	if err == nil && !locked {
		err = fault.Refused("another collector is writing %s", fs.Root()).WithHint("give that one more addresses with --listen")
	}
	if err == nil {
		err = errors.Join(w.load(), disk.SyncDir(fs, chain.UnsharedDir))
	}
	if err != nil {
		disk.Close(w.file)
		return nil, err
	}
	return w, nil
}

func (w *window) load() error {
	var last uint64
	err := w.eachSlot(0, w.size, func(slot uint64, _ hint, lap uint64) { last = max(last, lap*w.size+slot+1) })
	index := func(slot uint64, h hint, lap uint64) {
		if position := lap*w.size + slot; position+w.size >= last { // or a power cut left it from an earlier lap
			w.end = position
			w.link(h.tag)
		}
	}
	err = errors.Join(err, w.eachSlot(last%w.size, w.size, index), w.eachSlot(0, last%w.size, index))
	// Without this file, or without the ring, the shards are read again.
	if text, _ := disk.ReadFile(w.fs, syncedFile, 64<<20); json.Unmarshal(text, &w.atStart) != nil || w.atStart.End > last {
		w.atStart = synced{}
	}
	w.reached = map[string]uint64{}
	maps.Copy(w.reached, w.atStart.Reached)
	return err
}

func (w *window) eachSlot(from, to uint64, visit func(slot uint64, h hint, lap uint64)) error {
	in := bufio.NewReaderSize(io.NewSectionReader(w.file, int64(from*slotBytes), int64((to-from)*slotBytes)), 256<<10)
	for slot := from; ; slot++ {
		data, err := in.Peek(slotBytes)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if h, lap, used := parseSlot(data); used {
			visit(slot, h, lap)
		}
		_, _ = in.Discard(slotBytes) // they are in its buffer
	}
}

func (w *window) hash(tag plan.Tag) uint32 { return uint32(maphash.Bytes(w.seed, tag[:])) }

func (w *window) bucket(hash uint32) *uint32 { return &w.newest[uint64(hash)*w.size>>32] }

// first returns how far before the end the newest hint of a hash's bucket is, or 0.
func (w *window) first(hash uint32) uint64 {
	slot := uint64(*w.bucket(hash))
	if slot == 0 || w.bucket(w.links[slot-1].hash) != w.bucket(hash) { // the slot has been used again
		return 0
	}
	return (w.end+w.size-slot)%w.size + 1
}

func (w *window) link(tag plan.Tag) {
	hash, slot := w.hash(tag), w.end%w.size
	w.links[slot] = link{hash, uint32(w.first(hash))}
	*w.bucket(hash), w.end = uint32(slot+1), w.end+1
}

// find returns the hints for a tag, newest first.
func (w *window) find(tag plan.Tag) (hints []hint, _ error) {
	hash := w.hash(tag)
	w.mu.Lock()
	defer w.mu.Unlock()
	for back := w.first(hash); back > 0 && back <= min(w.size, w.end); {
		slot := (w.end - back) % w.size
		l := w.links[slot]
		if l.hash == hash {
			data := make([]byte, slotBytes)
			if _, err := w.file.ReadAt(data, int64(slot*slotBytes)); err != nil {
				return nil, fmt.Errorf("reading %s: %w", windowFile, err)
			} else if h, _, _ := parseSlot(data); h.tag == tag {
				hints = append(hints, h)
			}
		}
		if back += uint64(l.older); l.older == 0 {
			break
		}
	}
	return hints, nil
}

// observe is a [store.Observer].
func (w *window) observe(shard string, entries []store.Coming) (undo func(), _ error) {
	var hints []hint
	for _, e := range entries {
		if tag := plan.TagIn(e.Metadata); tag != (plan.Tag{}) {
			hints = append(hints, hint{tag, [8]byte(e.ID[:]), e.Seq})
		}
	}
	// The commit may fail, and others take its place, so the shard is reached only up to its start.
	return w.add(hints, shard, entries[0].Seq)
}

// add takes a shard's hints, which are all that it lacked below a seq.
func (w *window) add(hints []hint, shard string, reached uint64) (undo func(), _ error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	start, end := w.end, w.end+uint64(len(hints))
	slots := make([]byte, 0, len(hints)*slotBytes)
	for i, h := range hints {
		position := start + uint64(i)
		if slots = h.appendTo(slots, position/w.size); position+1 == end || (position+1)%w.size == 0 {
			if err := disk.WriteAt(w.file, slots, int64((position%w.size+1)*slotBytes)-int64(len(slots))); err != nil {
				return nil, fmt.Errorf("writing %s: %w", windowFile, err)
			}
			slots = slots[:0]
		}
	}
	for _, h := range hints {
		w.link(h.tag)
	}
	w.reached[shard], w.dirty = reached, true
	return func() { w.takeBack(start, end) }, nil
}

// takeBack frees the newest slots, so that retries against a full disk do not push out real keys.
func (w *window) takeBack(start, end uint64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.end != end {
		return
	}
	for w.end > start {
		w.end--
		l := w.links[w.end%w.size]
		if *w.bucket(l.hash) = 0; l.older > 0 && uint64(l.older) < w.size {
			*w.bucket(l.hash) = uint32((w.end-uint64(l.older))%w.size + 1)
		}
	}
}

// sync makes the hints durable, and then says so. One goroutine calls it at a time.
func (w *window) sync() error {
	w.mu.Lock()
	now, dirty := synced{w.end, maps.Clone(w.reached)}, w.dirty
	w.dirty = false
	w.mu.Unlock()
	if !dirty {
		return nil
	}
	text, _ := json.Marshal(now) // names and numbers
	err := disk.Sync(w.file)
	if err == nil {
		err = disk.WriteFile(w.fs, syncedFile, text)
	}
	if err != nil {
		w.mu.Lock()
		w.dirty = true
		w.mu.Unlock()
	}
	return err
}

func (w *window) close() error { return errors.Join(w.sync(), w.file.Close()) }
