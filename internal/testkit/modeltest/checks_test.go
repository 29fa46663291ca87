package modeltest

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/klauspost/compress/zstd"
)

type record struct {
	ID, Shard, Content string
	Seq                int
	Erased             bool
}

// read returns each shard's entries, oldest first.
func (w *world) read(dir string) map[string][]record {
	shards := map[string][]record{}
	for _, r := range decode[record](w, w.must("log", "--json", "--data-dir", dir)) {
		shards[r.Shard] = append(shards[r.Shard], r)
	}
	for _, records := range shards {
		slices.SortFunc(records, func(a, b record) int { return a.Seq - b.Seq })
	}
	return shards
}

func (w *world) checkHome() {
	w.checkHolds(".dsm")
	w.checkNowhere(".dsm", true)
	w.checkNowhere("archives", false)
}

func (w *world) checkCopy(dir string, m *mirror) {
	if w.checkHolds(dir); m.follows {
		w.checkNowhere(dir, false)
	} else {
		w.checkUnreadable(dir)
	}
}

// checkHolds requires a clean verdict, and exactly the model's entries.
func (w *world) checkHolds(dir string) {
	if !slices.ContainsFunc(w.shards, func(s *shard) bool { return !s.pruned }) {
		return // there is nothing to verify
	}
	w.must(pick(w, []string{"verify", "fsck"}), "--key", w.key, "--json", "--data-dir", dir)
	held := w.read(dir)
	for _, s := range w.shards {
		var want []record
		for seq, e := range s.entries {
			erased := e.erased || e.unsure && seq < len(held[s.name]) && held[s.name][seq].Erased
			if want = append(want, record{e.id, s.name, e.text, seq, erased}); erased {
				want[seq].Content = ""
			}
		}
		// A copy that was made before a restore may keep only the tombstone.
		if !s.pruned && !slices.Equal(held[s.name], want) && (dir == ".dsm" || !s.sealed || len(held[s.name]) > 0) {
			w.t.Fatalf("%s in %s holds\n     %v\nwant %v", s.name, dir, held[s.name], want)
		}
	}
}

func (w *world) checkUnreadable(dir string) {
	read := w.try("log", "--json", "--data-dir", dir).stdout + w.try("recall", "secret", "--json", "--data-dir", dir).stdout
	for _, e := range w.written {
		if e.erased && !e.cutFirst && strings.Contains(read, e.text) {
			w.t.Fatalf("%s gives out %s, which is erased", dir, e.text)
		}
	}
}

// checkNowhere requires that no file holds an erased text. An erasure of what was
// cut reaches only the home.
func (w *world) checkNowhere(name string, cutToo bool) {
	found := w.contents(name)
	for _, e := range w.written {
		if at := strings.Index(found, e.text); e.erased && (cutToo || !e.cutFirst) && at >= 0 {
			file, _, _ := strings.Cut(found[strings.LastIndex(found[:at], fileMark)+len(fileMark):], "\n")
			w.t.Fatalf("%s still holds %s, which is erased", file, e.text)
		}
	}
}

const fileMark = "\n== file "

// contents returns all that can be got out of the files under a name.
func (w *world) contents(name string) string {
	var all strings.Builder
	decoder, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1))
	w.ok(err)
	defer decoder.Close()
	var add func(name string, data []byte)
	add = func(name string, data []byte) {
		plain, _ := decoder.DecodeAll(data, nil) // what comes before any damage
		fmt.Fprintf(&all, "%s%s\n%s%s", fileMark, name, data, plain)
		members := tar.NewReader(bytes.NewReader(data))
		for header, err := members.Next(); err == nil; header, err = members.Next() {
			member, _ := io.ReadAll(members) // likewise
			add(name+":"+header.Name, member)
		}
	}
	err = filepath.WalkDir(w.path(name), func(name string, d fs.DirEntry, err error) error {
		if err != nil || d.IsDir() {
			return err
		}
		data, err := os.ReadFile(name)
		add(strings.TrimPrefix(name, w.dir), data)
		return err
	})
	if !os.IsNotExist(err) {
		w.ok(err)
	}
	return all.String()
}
