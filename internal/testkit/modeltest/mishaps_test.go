package modeltest

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

func (w *world) note(words ...string) { w.history = append(w.history, strings.Join(words, " ")) }

func (w *world) deleteScratch(*shard) {
	folder := filepath.Join(".dsm", pick(w, []string{"locks", "cache", "tmp"}))
	w.note("rm -r", folder)
	w.ok(os.RemoveAll(w.path(folder)))
}

// copyOver is "cp -rT": what only the target has stays.
func (w *world) copyOver(from, to string) {
	if _, err := os.Stat(w.path(from)); err != nil {
		return
	}
	w.note("cp -rT", from, to)
	w.ok(filepath.WalkDir(w.path(from), func(name string, d fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		target := w.path(to) + strings.TrimPrefix(name, w.path(from))
		if d.IsDir() {
			return os.MkdirAll(target, 0o700)
		}
		data, err := os.ReadFile(name)
		if err != nil {
			return err
		}
		return os.WriteFile(target, data, 0o600)
	}))
}

func (w *world) backUp(*shard) {
	w.backups = append(w.backups, w.name("backup"))
	w.copyOver(".dsm", w.backups[len(w.backups)-1])
}

// copyBackupOver puts back all or part of an older state, goes on writing as an
// operator might, and then does what the manual says.
func (w *world) copyBackupOver(s *shard) {
	if len(w.backups) == 0 {
		return
	}
	backup := pick(w, w.backups)
	switch w.random.IntN(4) {
	case 0:
		w.note("rm -r .dsm")
		w.ok(os.RemoveAll(w.path(".dsm")))
		fallthrough
	case 1:
		w.copyOver(backup, ".dsm")
	default:
		for _, part := range []string{"packs", "pins", "refs"} {
			if !w.oneIn(4) {
				w.copyOver(filepath.Join(backup, part, s.name), filepath.Join(".dsm", part, s.name))
			}
		}
	}
	w.agents = nil // their keys may not be known any more
	w.checkLossIsReported()
	if !s.sealed && w.oneIn(2) {
		w.offer(s, false) // it may be refused
		w.checkLossIsReported()
	}
	w.repair()
}

type verdict struct {
	Journal shardVerdict
	Shards  []shardVerdict
}

type shardVerdict struct {
	Name      string `json:"shard_id"`
	Lifecycle string
	Pruned    bool
	Records   []struct{ Reason string } `json:"truncation_records"`
}

func (v shardVerdict) admits(reason string) bool {
	return slices.ContainsFunc(v.Records, func(r struct{ Reason string }) bool { return r.Reason == reason })
}

// lost returns the shards that lack an acknowledged entry.
func (w *world) lost() (names []string) {
	held := map[string]bool{}
	for _, r := range decode[record](w, w.try("log", "--json").stdout) {
		held[r.ID] = true
	}
	for _, s := range w.shards {
		if !s.pruned && slices.ContainsFunc(s.entries, func(e *entry) bool { return !held[e.id] }) {
			names = append(names, s.name)
		}
	}
	return names
}

func (w *world) checkLossIsReported() {
	if lost := w.lost(); len(lost) > 0 && w.try("verify", "--key", w.key, "--json").code != 1 {
		w.t.Fatalf("%q lack acknowledged entries, and verify does not fail", lost)
	}
}

// repair puts any loss on record, and starts the model again from what is left.
func (w *world) repair() {
	reason := w.name("mishap")
	w.try("reconcile", "--allow-truncation", "--reason", reason) // it leaves archived shards to a restore
	archives, err := filepath.Glob(w.path("archives", "*.tar"))
	w.ok(err)
	for _, s := range w.shards {
		if s.sealed && w.try("verify", "--shard", s.name).code != 0 {
			for _, archive := range archives {
				if strings.HasPrefix(filepath.Base(archive), s.name+"-") {
					w.tryErasingAgain(func(string) {}, "restore", archive) // the model is not yet up to date
				}
			}
			w.try("reconcile", "--shard", s.name, "--allow-truncation", "--reason", reason)
		}
	}
	v := decode[verdict](w, w.must("verify", "--key", w.key, "--json"))[0]
	lost, held := w.lost(), w.read(".dsm")
	var left []*shard
	for _, s := range w.shards {
		at := slices.IndexFunc(v.Shards, func(v shardVerdict) bool { return v.Name == s.name })
		if slices.Contains(lost, s.name) && (at < 0 || !v.Shards[at].admits(reason) && !v.Shards[at].Pruned) {
			w.t.Fatalf("%s lacks acknowledged entries, and the verdict does not say so: %+v", s.name, v)
		}
		if at >= 0 && w.adopt(s, v.Shards[at], held[s.name]) {
			s.cutSince = s.sealed && (s.cutSince || v.Shards[at].admits(reason) && w.try("seal-verify", "--shard", s.name).code != 0)
			left = append(left, s)
		}
	}
	w.shards = left
	w.startAfresh(v.Journal.admits(reason), archives)
}

// adopt makes a shard's model what the repository holds, and reports whether it can go on.
func (w *world) adopt(s *shard, v shardVerdict, held []record) bool {
	s.sealed, s.pruned = v.Lifecycle == "archived" || v.Lifecycle == "sealed", v.Pruned
	if s.pruned {
		return true
	}
	s.entries = nil
	for _, r := range held {
		at := slices.IndexFunc(w.written, func(e *entry) bool { return e.id == r.ID })
		if at < 0 {
			w.entryWith(r.Content).id = r.ID
			at = slices.Index(w.written, w.entryWith(r.Content))
		}
		s.entries = append(s.entries, w.written[at])
	}
	return len(s.entries) > 0
}

// startAfresh drops the copies, which may now show a fork, and erases again what the
// backup has brought back and no record names: a cut journal has lost its records, and
// the erasure of an entry that was cut first never had a seq.
func (w *world) startAfresh(journalCut bool, archives []string) {
	for name := range w.copies {
		w.ok(os.RemoveAll(w.path(name)))
	}
	clear(w.copies)
	w.backups = nil
	for _, archive := range archives {
		if !slices.ContainsFunc(w.shards, func(s *shard) bool { return s.pruned && strings.HasPrefix(filepath.Base(archive), s.name+"-") }) {
			w.ok(os.Remove(archive))
		}
	}
	w.checkUnreadable(".dsm")
	found := w.contents(".dsm")
	for _, e := range w.written {
		at := slices.IndexFunc(w.shards, func(s *shard) bool { return s.name == e.shard })
		switch {
		case !e.erased:
		case !e.cutFirst && (!journalCut || !e.prunedFirst) && strings.Contains(found, e.text):
			w.t.Fatalf("%s is stored after reconcile, though it was erased", e.text)
		case at < 0 || w.shards[at].pruned && (journalCut && e.cutFirst || strings.Contains(found, e.text)):
			e.erased, e.unsure = false, true
		case strings.Contains(found, e.text):
			w.must("erase", "--shard", e.shard, "--grep", e.text, "--reason", "again")
		}
	}
	// The attachment of an entry that is lost without trace is beyond any erasure.
	if strings.Contains(w.must("fsck", "--json"), "dsm gc --drop-unattached") {
		w.must("gc", "--drop-unattached")
	}
}

// tryErasingAgain runs a command and repeats, as its hint says, the erasures that an
// archive shows and a backup has taken off the record. It shows each to judge first.
func (w *world) tryErasingAgain(judge func(rev string), args ...string) outcome {
	for repeated := map[string]bool{}; ; {
		o := w.try(args...)
		_, hint, found := strings.Cut(o.stderr, "repeat it with: dsm erase ")
		rev, _, _ := strings.Cut(hint, " ")
		if !found || repeated[rev] {
			return o
		}
		judge(rev)
		// It may itself end with the hint for the next one, or with that for a damaged shard.
		if again := w.try("erase", rev, "--reason", "again"); again.code != 0 && !strings.Contains(again.stderr, "repeat it with") {
			if !strings.Contains(again.stderr, "dsm reconcile --shard") {
				w.t.Fatalf("the hint fails: %s", again)
			}
			return o
		}
		repeated[rev] = true
	}
}

// mustBeUnsure requires that a backup has undone an entry's erasure, which now stands again.
func (w *world) mustBeUnsure(rev string) {
	for _, s := range w.shards {
		for seq, e := range s.entries {
			if fmt.Sprint(s.name, "@", seq) == rev && e.unsure {
				e.erased, e.unsure = true, false
				return
			}
		}
	}
	w.t.Fatalf("no backup has undone an erasure of %s", rev)
}
