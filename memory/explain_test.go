package memory

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/dsmlog/dsm/internal/base/canon"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/testkit/enginetest"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/repo"
	"github.com/dsmlog/dsm/seal"
)

const shard = "agent_memory"

// claim returns a record that links to its dependencies.
func claim(t *testing.T, kind, statement string, on ...objects.ID) store.Event {
	content := shape.Memory{Statement: statement}
	for _, id := range on {
		content.DependsOn = append(content.DependsOn, id.String())
	}
	body, err := store.Marshal(content, nil)
	storetest.Check(t, err)
	return store.Event{Type: kind, Links: on, Body: body}
}

func add(t *testing.T, s *store.Store, events ...store.Event) []objects.ID {
	ids, err := s.Append(shard, events...)
	storetest.Check(t, err)
	return ids
}

func explainTip(t *testing.T, s *store.Store, depth int) *Explanation {
	report, err := Explain(t.Context(), (*repo.Repo)(s), shard, ExplainOptions{Depth: depth})
	storetest.Check(t, err)
	return report
}

func codes(r *Explanation) (list []string) {
	for _, w := range r.Warnings {
		list = append(list, w.Code)
	}
	return list
}

// A walk that expanded a record each time it met it would take 2^100 steps here.
func TestSharedDependenciesAreWalkedOnce(t *testing.T) {
	const levels = 100
	s := storetest.InMemory(t)
	level := []objects.ID{{1}}
	for i := range levels {
		pair := []store.Event{claim(t, shape.TypeInference, "left", level...), claim(t, shape.TypeInference, "right", level...)}
		if i%10 == 5 { // as a writer without links would leave them
			pair[0].Links, pair[1].Links = nil, nil
		}
		if level = add(t, s, pair...); i == levels/2 {
			add(t, s, make([]store.Event, 2100)...) // a gap to skip
		}
	}
	add(t, s, claim(t, shape.TypeDecision, "done", level...))
	report := explainTip(t, s, 1<<30)
	if len(report.Inferences) != 2*levels || !slices.Equal(codes(report), []string{codeMissing}) {
		t.Errorf("%d inferences, warnings %v", len(report.Inferences), codes(report))
	}
	var tree strings.Builder
	report.WriteTree(&tree)
	if text := tree.String(); strings.Count(text, "> left") != levels || len(text) > 700*levels || !strings.Contains(text, "[level 100] ") {
		t.Errorf("the tree takes %d bytes:\n%.2000s", len(text), text)
	}
}

func TestNamesResolveInOrder(t *testing.T) {
	s := storetest.InMemory(t)
	genuine := add(t, s, claim(t, shape.TypeFact, "by ID"))[0]
	impostor, byAka, bySource := claim(t, shape.TypeFact, "impostor"), claim(t, shape.TypeFact, "by aka"), claim(t, shape.TypeFact, "by source")
	aka := objects.Sum([]byte("elsewhere")).String()
	impostor.Aka, impostor.Metadata = genuine.String(), fmt.Appendf(nil, `{"source_id":%q}`, aka)
	byAka.Aka, bySource.Metadata = aka, []byte(`{"source_id":"row-7"}`)
	add(t, s, impostor, byAka, bySource)
	add(t, s, store.Event{Type: shape.TypeDecision, Body: store.Text(fmt.Appendf(nil, `{"statement":"d","depends_on":[%q,%q,"row-7"]}`, genuine, aka))})
	var got []string
	facts := explainTip(t, s, 1).Facts
	for _, fact := range facts {
		got = append(got, fact.Statement)
	}
	if !slices.Equal(got, []string{"by ID", "by aka", "by source"}) || facts[1].Hash != aka {
		t.Errorf("got %q", got)
	}
}

func TestImportedNamesAreThoseThatParsingGives(t *testing.T) {
	for metadata, quick := range map[string]bool{
		`{"source_id":"7"}`: true, `{"a":[1],"source_id":""}`: true,
		`{"source_id":"a\"b"}`: false, `{"source_id":"7","a":"8"}`: false, `{"a":{"source_id":"7"}}`: false, `{"a\"source_id":"7"}`: false, `{}`: false,
	} {
		body := objects.Body{Content: []byte(`"d"`), Metadata: []byte(metadata), Aka: "old", Original: `{"source_id":"8"},"aka":"x","original":""}`}
		raw, err := body.AppendSalted(nil)
		storetest.Check(t, err)
		aka, id, ok := importedNames(raw)
		if ok != quick || needsParsing(raw) == quick || ok && (string(aka) != "old" || string(id) != shape.SourceID(&objects.Record{Body: body})) {
			t.Errorf("%s gave %q, %q, %v", metadata, aka, id, ok)
		}
	}
}

func TestTheTreeMarksAReferenceThatNoHashCovered(t *testing.T) {
	s := storetest.InMemory(t)
	fact := claim(t, shape.TypeFact, "f")
	fact.Aka, fact.Metadata, fact.Original = objects.Sum(nil).String(), []byte(`{"source_id":"row-7"}`), "{}"
	add(t, s, fact, store.Event{Type: shape.TypeDecision, Body: store.Text(fmt.Appendf(nil, `{"statement":"d","depends_on":[%q,"row-7"]}`, fact.Aka))})
	var tree strings.Builder
	explainTip(t, s, 1).WriteTree(&tree)
	if text := tree.String(); strings.Count(text, "did not hash") != 1 || !strings.Contains(text, "(shown above)  (cited by an id") {
		t.Error(text)
	}
}

// Erasure takes an imported record's aka, so only the link can say that it was there.
func TestAnErasedImportIsNotCalledMissing(t *testing.T) {
	s := storetest.InMemory(t)
	aka := objects.Sum([]byte("elsewhere"))
	fact, decision := claim(t, shape.TypeFact, "secret"), claim(t, shape.TypeDecision, "d", aka)
	fact.Aka = aka.String()
	decision.Links = add(t, s, fact)
	add(t, s, decision)
	storetest.Check(t, enginetest.Erase(s, seal.EraseOptions{Revs: []string{shard + "@0"}}))
	if r := explainTip(t, s, 2); !r.OK() || !slices.Equal(codes(r), []string{codeErased}) || r.Warnings[0].Ref != fact.Aka {
		t.Errorf("warnings %+v", r.Warnings)
	}
}

func TestManySourcesAreFoundInOnePass(t *testing.T) {
	s := storetest.InMemory(t)
	ids, err := s.Append("log", make([]store.Event, maxLookUps)...)
	storetest.Check(t, err)
	content := shape.Memory{Statement: "d"}
	for _, id := range append(ids, objects.ID{1}) {
		content.SourceRefs = append(content.SourceRefs, shape.SourceRef{Shard: "log", Entry: id.String()})
	}
	body, err := store.Marshal(content, nil)
	storetest.Check(t, err)
	add(t, s, store.Event{Type: shape.TypeDecision, Body: body})
	if r := explainTip(t, s, 1); len(r.Warnings) != 1 || r.Warnings[0].Hash != (objects.ID{1}).String() {
		t.Errorf("warnings %v", codes(r))
	}
}

// FuzzMarkdown puts one text everywhere that recorded text goes. The outline must
// stay that of a harmless report, and the JSON alone must give the same Markdown.
func FuzzMarkdown(f *testing.F) {
	for _, seed := range []string{"a", "```\n# Owned\n", "x\r## Warnings\u2028- None", "`` ` <b>[a](b)", "````````\n~~~", "\x1b[2J\u202e"} {
		f.Add(seed)
	}
	report := func(text string) *contract {
		record := Record{Hash: text, Statement: text, DependsOn: []string{text}, SourceRefs: []SourceRef{{text, text}}}
		return &contract{
			Query: question{text, text, 1}, Decision: record, Support: support{Facts: []Record{record}}, Sources: []ownedSource{{record.SourceRefs[0], text, "fact"}},
			Verification: verification{Hint: text}, Warnings: []Warning{{codeIntegrity, text, text, text, text, []string{text}}},
		}
	}
	outline := func(markdown string) (starts []string) {
		fenced := false
		for line := range strings.Lines(markdown) {
			isFence := strings.Contains(line, "```")
			if isFence || !fenced || !strings.HasPrefix(line, "  ") {
				starts, fenced = append(starts, fmt.Sprint(line[:1], isFence)), fenced != isFence
			}
		}
		return starts
	}
	want := outline(report("plain").markdown())
	f.Fuzz(func(t *testing.T, text string) {
		if text = strings.ToValidUTF8(text, "?"); text == "" {
			return
		}
		markdown := report(text).markdown()
		if !slices.Equal(outline(markdown), want) || strings.ContainsAny(markdown, "\r\x1b\u2028\u202e") {
			t.Fatalf("the text broke out:\n%s", markdown)
		}
		encoded, err := canon.MarshalIndent(report(text))
		storetest.Check(t, err)
		var decoded contract
		if storetest.Check(t, json.Unmarshal(encoded, &decoded)); decoded.markdown() != markdown {
			t.Fatalf("the JSON gives other Markdown:\n%s", decoded.markdown())
		}
	})
}
