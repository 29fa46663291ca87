package modeltest

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

func (w *world) step() {
	if !slices.ContainsFunc(w.shards, func(s *shard) bool { return !s.sealed }) || len(w.shards) < 3 && w.oneIn(8) {
		w.write(w.newShard())
	}
	s := pick(w, w.shards)
	steps := []func(*shard){w.tidy, w.rekey, w.erase, w.erase, w.hold, w.transfer, w.transfer, w.bundle, w.deleteScratch, w.backUp, w.copyBackupOver}
	switch {
	case s.cutSince:
	case s.pruned:
		steps = append(steps, w.restore, w.restore)
	case s.sealed:
		steps = append(steps, w.seal)
	default:
		steps = append(steps, w.write, w.write, w.write, w.write, w.write, w.cut, w.cut, w.seal)
	}
	pick(w, steps)(s)
}

func (w *world) newShard() *shard {
	w.shards = append(w.shards, &shard{name: w.name("s")})
	return w.shards[len(w.shards)-1]
}

// offer appends a few entries, and returns how that ended. The model gains those
// that are acknowledged.
func (w *world) offer(s *shard, doomed bool) outcome {
	args, input, offered := []string{"append", s.name, "--stdin"}, "", []*entry(nil)
	for range 1 + w.random.IntN(5) {
		e := &entry{shard: s.name, text: w.name("secret-") + "-"}
		offered, input = append(offered, e), input+fmt.Sprintf("%q\n", e.text)
	}
	if w.oneIn(3) {
		offered = offered[:1]
		w.ok(os.WriteFile(w.path("file"), []byte("attached "+offered[0].text), 0o600))
		args = []string{"append", s.name, offered[0].text, "--attach", "file"}
	}
	if len(w.agents) > 0 && w.oneIn(3) {
		args = append(args, "--as", pick(w, w.agents))
	}
	o := w.start(doomed, input, args...)
	w.history[len(w.history)-1] += fmt.Sprintf(", %d from %s", len(offered), offered[0].text)
	for i, id := range strings.Fields(o.stdout) {
		offered[i].id = id
		s.entries = append(s.entries, offered[i])
	}
	w.written = append(w.written, offered...)
	return o
}

func (w *world) write(s *shard) {
	if len(s.entries) > 0 && w.oneIn(4) && w.offer(s, true).code < 0 {
		w.must("verify", "--key", w.key, "--json")
		w.must("reconcile")
		w.adoptTail(s)
	} else if o := w.offer(s, false); o.code != 0 {
		w.t.Fatalf("append: %s", o)
	}
}

// adoptTail takes into the model what a killed writer stored and never acknowledged.
func (w *world) adoptTail(s *shard) {
	held := w.read(".dsm")[s.name]
	for _, r := range held[min(len(held), len(s.entries)):] {
		e := w.entryWith(r.Content)
		e.id, s.entries = r.ID, append(s.entries, e)
	}
}

func (w *world) entryWith(text string) *entry {
	at := slices.IndexFunc(w.written, func(e *entry) bool { return e.text == text })
	if at < 0 {
		w.t.Fatalf("nobody wrote %q", text)
	}
	return w.written[at]
}

func (w *world) tidy(*shard) { w.finish(pick(w, []string{"gc", "gc", "checkpoint", "reconcile"})) }

func (w *world) rekey(*shard) {
	switch {
	case w.oneIn(3):
		if o := w.start(w.oneIn(3), "", "key", "rotate", "--reason", "test"); o.code > 0 {
			w.t.Fatalf("rotate: %s", o)
		}
	case len(w.agents) > 0 && w.oneIn(2):
		w.must("key", "revoke", w.agents[0], "--reason", "test")
		w.agents = w.agents[1:]
	default:
		w.agents = append(w.agents, w.name("bot"))
		w.must("key", "add", "--agent", w.agents[len(w.agents)-1], "--shard", "s*")
	}
}

func (w *world) erase(s *shard) {
	candidates := slices.DeleteFunc(slices.Clone(w.written), func(e *entry) bool {
		return e.shard != s.name || e.id == "" || e.erased || e.unsure || s.pruned && !slices.Contains(s.entries, e)
	})
	if len(candidates) > 0 {
		w.eraseEntry(s, pick(w, candidates))
	}
}

func (w *world) eraseEntry(s *shard, e *entry) {
	seq := slices.Index(s.entries, e)
	if seq >= 0 && (s.pruned || w.oneIn(2)) {
		w.finish("erase", fmt.Sprint(s.name, "@", seq), "--reason", "test")
	} else if seq >= 0 && !s.sealed && w.oneIn(2) && !slices.ContainsFunc(w.shards, func(s *shard) bool { return s.sealed }) {
		w.finish("erase", "--subject", strings.ToUpper(e.text), "--reason", "test")
	} else {
		w.finish("erase", "--shard", s.name, "--grep", e.text, "--reason", "test")
	}
	e.erased, e.cutFirst, e.prunedFirst = true, seq < 0, s.pruned
}

// hold keeps a shard for a moment, by a hold or a least age, and tries what must then be refused.
func (w *world) hold(s *shard) {
	if len(s.entries) < 2 || s.entries[0].erased || s.entries[0].unsure || s.pruned {
		return
	}
	begin, end := []string{"hold", "add", "case", "--shard", s.name, "--reason", "test"}, []string{"hold", "release", "case", "--reason", "test"}
	if w.oneIn(2) {
		begin, end = []string{"retention", "set", "--shard", s.name, "--min", "1y"}, []string{"retention", "set", "--shard", s.name, "--min", "0"}
	}
	w.must(begin...)
	removal := pick(w, [][]string{
		{"erase", s.name + "@0", "--reason", "test"},
		{"update-ref", s.name, s.name + "@0", "--allow-truncation", "--reason", "test"},
		{"seal", "--shard", s.name, "--archive", "archives", "--prune"},
	})
	if o := w.try(removal...); o.code != 1 {
		w.t.Fatalf("dsm %q after %q: %s", removal, begin, o)
	}
	w.must(end...)
}

func (w *world) cut(s *shard) {
	if len(s.entries) > 1 {
		s.entries = s.entries[:1+w.random.IntN(len(s.entries)-1)]
		w.finish("update-ref", s.name, fmt.Sprint(s.name, "@", len(s.entries)-1), "--allow-truncation", "--reason", "test")
	}
}

func (w *world) seal(s *shard) {
	if len(s.entries) == 0 {
		return
	}
	args := []string{"seal", "--shard", s.name, "--archive", "archives"}
	if s.sealed, s.pruned = true, w.oneIn(2); s.pruned {
		args = append(args, "--prune")
	}
	w.finish(args...)
	w.must("seal-verify", "--shard", s.name)
}

func (w *world) restore(s *shard) {
	archives, err := filepath.Glob(w.path("archives", s.name+"-*.tar"))
	if err != nil || len(archives) != 1 {
		w.t.Fatalf("the archives of %s are %q, %v", s.name, archives, err)
	}
	w.finish("restore", archives[0])
	s.pruned = false
}

// mirror is a clone, or a copy that is pushed to.
type mirror struct {
	// follows says that it applies erasures. Any other keeps the bytes, and must not give them out.
	follows bool
}

func (w *world) transfer(*shard) {
	name := pick(w, []string{"clone", "pushed"})
	args := map[string][]string{"clone": {"fetch", "--data-dir", name}, "pushed": {"push", name}}[name]
	m := w.copies[name]
	if m == nil {
		m = &mirror{follows: !w.oneIn(3)}
		if w.copies[name] = m; name == "clone" {
			w.must("clone", ".", name, "--key", w.key)
		}
	}
	if args = append(args, "--apply-truncations", "--apply-prunes"); m.follows {
		args = append(args, "--apply-erasures")
	} else if o := w.try(args...); o.code == 1 && strings.Contains(o.stderr, "--apply-erasures") { // it holds erased bodies among those to be cut
		args, m.follows = append(args, "--apply-erasures"), true
	}
	w.finish(args...)
	w.checkCopy(name, m)
}

func (w *world) bundle(s *shard) {
	if s.pruned || len(s.entries) == 0 {
		return
	}
	args := []string{"bundle", "-o", "bundle.tar"}
	if w.oneIn(2) {
		args = append(args, "--shard", s.name)
	}
	w.finish(args...)
	w.must("verify", "bundle.tar", "--key", w.key)
	w.checkNowhere("bundle.tar", true)
	w.ok(os.Remove(w.path("bundle.tar")))
}
