package index

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/dsmlog/dsm/internal/agent/trail"
	"github.com/dsmlog/dsm/internal/base/words"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const shard = "sessions"

var epoch = time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC)

// world is a repository on disk, whose packs close after a commit or two.
type world struct {
	*testing.T
	*store.Store
	options store.Options
	random  *rand.Rand
	// ids has what was written, by type.
	ids map[string][]objects.ID
}

func newWorld(t *testing.T, seed uint64) *world {
	w := &world{T: t, options: store.Options{KeyDir: t.TempDir(), PackLimit: 6 << 10, FrameLimit: 4 << 10}, random: rand.New(rand.NewPCG(seed, 15)), ids: map[string][]objects.ID{}}
	w.Store = must(store.Init(filepath.Join(t.TempDir(), ".dsm"), store.InitOptions{Options: w.options}))
	t.Cleanup(func() { _ = w.Close() })
	return w
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func pick[T any](w *world, from ...T) T { return from[w.random.IntN(len(from))] }

var longWord = strings.Repeat("z", 70)

func (w *world) text() string {
	var text []string
	for range 1 + w.random.IntN(5) {
		text = append(text, pick(w, "refund", "bag", "Größe", "退款", "a\nb", longWord, longWord+"y", fmt.Sprint("w", w.random.IntN(500))))
	}
	return strings.Join(text, " ")
}

func (w *world) event() store.Event {
	e := store.Event{
		SessionID: pick(w, "", "s0", "s1", fmt.Sprint("t", len(w.ids[shape.TypeIntent])/8), fmt.Sprint("t", len(w.ids[shape.TypeIntent])/8)),
		Source:    pick(w, "claude", "codex"), Time: epoch.Add(time.Duration(w.random.IntN(100)) * time.Hour),
		Type: pick(w, shape.TypeIntent, shape.TypeIntent, shape.TypeResult, shape.TypeResult, shape.TypePrompt, shape.TypeModelCall,
			shape.TypeFileChange, shape.TypeFact, shape.TypeEnd, shape.TypeError),
	}
	count := func() *int64 { return pick(w, nil, new(w.random.Int64N(1000)), new(int64)) }
	switch e.Content = must(json.Marshal(map[string]string{"prompt": w.text()})); e.Type {
	case shape.TypeIntent:
		e.Content = shape.Intent{Action: pick(w, "Bash", "Edit"), Args: e.Content}.Content()
		e.Metadata = pick(w, nil, nil, json.RawMessage(`{"asked_at":"2026-02-01T10:00:00.123456789Z"}`))
	case shape.TypeResult:
		intents := append([]objects.ID{{1}}, w.ids[shape.TypeIntent]...)
		e.Links = []objects.ID{pick(w, pick(w, intents...), intents[len(intents)-1])}
		e.Content = shape.Result{Outcome: pick(w, shape.OK, shape.Paused, shape.ToolError, shape.Denied), Value: e.Content}.Content()
	case shape.TypeModelCall:
		e.Content = shape.ModelCall{Model: pick(w, "big", "small"), Text: w.text(), Usage: shape.Usage{InputTokens: count(), OutputTokens: count(), CacheReadTokens: count()}}.Content()
	case shape.TypeFileChange:
		e.Content = shape.FileChange{Path: pick(w, "a.go", "b.go", longWord), From: pick(w, "", "", "a.go"), Diff: w.text(), Unattributed: pick(w, "", "", shape.ByOther)}.Content()
	case shape.TypeFact:
		fact := shape.Memory{Statement: w.text()}
		if earlier := w.ids[shape.TypeFact]; len(earlier) > 0 {
			fact.Supersedes = []string{pick(w, earlier...).String()}
		}
		e.Content = must(json.Marshal(fact))
	}
	return e
}

func (w *world) fill(s *store.Store, shard string, commits int) {
	for range commits {
		events := make([]store.Event, 1+w.random.IntN(16))
		for i := range events {
			events[i] = w.event()
		}
		for i, id := range must(s.Append(shard, events...)) {
			w.ids[events[i].Type] = append(w.ids[events[i].Type], id)
		}
	}
}

func (w *world) erase(rev string) {
	r, copies := must(w.Resolve(rev)), chain.NewCopies(nil, map[objects.ID]bool{})
	left, err := w.Erase(w.Context(), "asked", store.NewErasure(must(w.Reader().SoundJournal()), r.Shard, copies, verdict.Range{First: r.Seq, Last: r.Seq}))
	storetest.Check(w.T, cmp.Or(err, left))
}

// files returns the paths of the files under a folder of the repository.
func (w *world) files(dir string) (paths []string) {
	_ = filepath.WalkDir(filepath.Join(w.Dir(), dir), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			paths = append(paths, path)
		}
		return nil
	})
	return paths
}

func (w *world) parts() []string { return w.files("cache/index") }

// plain hides that a source is a repository, so that each shard is read in one piece.
type plain struct{ verify.Source }

func (plain) Reader() *verify.Reader { return nil }

// answers returns all that an index says, a line for each question.
func (w *world) answers(x *Index) (lines []string) {
	ctx := w.Context()
	say := func(question string, answer any, errs ...error) {
		if cmp.Or(errs...) != nil && errs[0] != nil { // the answer is then partial
			answer = nil
		}
		lines = append(lines, fmt.Sprintf("%s: %s, failed: %t", question, must(json.Marshal(answer)), cmp.Or(errs...) != nil))
	}
	ids, err := x.SessionIDs(ctx, "", "")
	say("IDs", ids, err)
	period := chain.Query{Since: epoch.Add(20 * time.Hour), Until: epoch.Add(70 * time.Hour), Source: "codex"}
	filters := []Filter{{}, {Query: period}, {Actions: []string{"Edit"}, Outcomes: []string{shape.ToolError}}, {Files: []string{"a.go"}}, {Query: chain.Query{Grep: "bag", Session: "s1"}}}
	for i, o := range []Listing{{}, {Limit: 2}, {Shard: shard, Having: filters[2:4]}} {
		var doubts view.Doubts
		sessions, err := x.Sessions(ctx, o, &doubts)
		say(fmt.Sprint("sessions ", i), sessions, cmp.Or(err, x.Title(ctx, sessions)), doubts.Err())
	}
	for i, by := range []string{trail.ByModel, trail.ByDay, trail.ByAction, trail.BySession, trail.BySource} {
		var doubts view.Doubts
		fold := must(trail.NewStatsFold(by, time.UTC, nil))
		err := x.Facts(ctx, "", filters[i], &doubts, fold.Add)
		say("stats by "+by, must(fold.Stats()), err, doubts.Err())
	}
	facts := []string{}
	for _, id := range w.ids[shape.TypeFact][:min(3, len(w.ids[shape.TypeFact]))] {
		facts = append(facts, id.String())
	}
	var doubts view.Doubts
	summary, err := x.Summarize(ctx, shard, &doubts)
	say("summary", summary, err, doubts.Err())
	guided := func(shard string, q chain.Query, files, outcomes []string) view.Records {
		storetest.Check(w.T, cmp.Or(x.Guide(&q, files, outcomes), trail.Narrow(x.source, shard, &q, nil, outcomes, nil)))
		if files != nil {
			q.Match = func(r *objects.Record) bool { return slices.Contains(namesOf(r), changes+files[0]) }
		}
		return x.source.Log(shard, q)
	}
	acting := func(q chain.Query, outcomes ...string) view.Records {
		storetest.Check(w.T, cmp.Or(x.Guide(&q, nil, outcomes), trail.Narrow(x.source, shard, &q, []string{"Edit"}, outcomes, x.GuideToActions)))
		return x.source.Log(shard, q)
	}
	for _, records := range []view.Records{
		acting(chain.Query{}), acting(chain.Query{Last: 3}), acting(period, shape.Denied),
		x.Changes(ctx, "", "a.go", longWord), x.Replacements(ctx, shard, 20, facts...),
		x.Orphans("", "", new(view.Doubts)), x.Orphans(shard, "s1", new(view.Doubts)),
		guided("", chain.Query{Types: []string{shape.TypeFact}, Source: "codex", NewestFirst: true}, nil, nil), guided(shard, period, []string{"b.go"}, nil),
		guided(shard, chain.Query{Last: 3}, nil, []string{shape.Denied, shape.Unknown}), guided(shard, chain.Query{}, nil, []string{shape.Denied, shape.OK}),
	} {
		var found []string
		var failure error
		for r, err := range records {
			if failure = cmp.Or(failure, err); r != nil {
				found = append(found, fmt.Sprint(r.Shard, r.Seq, r.Unverified))
			}
		}
		say("named", found, nil, failure)
	}
	for _, q := range []chain.Query{{}, period, {Session: "s0", Types: []string{shape.TypePrompt, shape.TypeIntent}}} {
		found, err := w.search(x, q, "w7 grosse 退款 b nowhere "+longWord)
		say("search", found, nil, err)
	}
	return lines
}

func (w *world) search(x *Index, q chain.Query, query string) (found []string, failure error) {
	var texts, length uint64
	candidates, gists := map[uint64]string{}, map[uint64][]uint64{}
	for s, err := range x.Search(w.Context(), shard, q, must(words.ParseQuery(query))) {
		if failure = cmp.Or(failure, err); err == nil {
			texts, length = texts+s.Texts, length+s.Words
			for i, c := range s.Candidates {
				candidates[c.Seq], gists[c.Gist] = fmt.Sprint(c.Seq, c.Micros, c.Length, s.HitsOf(i)), append(gists[c.Gist], c.Seq)
			}
		}
	}
	for _, same := range gists {
		for _, seq := range same {
			candidates[seq] += fmt.Sprint(" like ", slices.Min(same))
		}
	}
	return append(slices.Sorted(maps.Values(candidates)), fmt.Sprint(texts, length)), failure
}

// agree requires the answers of a plain scan from the index as it is, while it is mended, and after.
func (w *world) agree() (answers []string) {
	w.Helper()
	s := must(store.Open(w.Dir(), w.options)) // as another process would
	defer s.Close()
	answers = w.answers(Using(plain{s}))
	for pass, x := range []*Index{Using(s), Building(s), Using(s)} {
		for i, got := range w.answers(x) {
			if got != answers[i] {
				w.Fatalf("pass %d:\n got %.1500s\nwant %.1500s", pass, got, answers[i])
			}
		}
	}
	return answers
}

// fsck returns the codes of the findings and notes on the whole repository.
func (w *world) fsck() (codes string, ok bool) {
	report := must(Fsck(w.Context(), w.Reader(), verify.Options{}))
	for _, f := range slices.Concat[[]verdict.Finding](report.Findings, report.Notes) {
		codes += f.Code
	}
	return codes, report.OK()
}

func (w *world) mustBeSound() {
	w.Helper()
	if codes, ok := w.fsck(); !ok || codes != "" {
		w.Fatalf("fsck passes: %t, with %q", ok, codes)
	}
}
