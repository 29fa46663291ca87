package transcript

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/testkit/recordtest"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/repo"
	"github.com/dsmlog/dsm/seal"
)

var lastMonth = time.Date(2025, 3, 4, 10, 0, 0, 0, time.UTC)

func at(second int) string {
	return lastMonth.Add(time.Duration(second) * time.Second).Format(time.RFC3339)
}

// The lines of a session of Claude Code's, each at some second.

func typed(second int, text string) string {
	return fmt.Sprintf(`{"type":"user","sessionId":"s","cwd":"/","uuid":"u%d","promptId":"p%[1]d","timestamp":%q,"message":{"role":"user","content":%q}}`+"\n", second, at(second), text)
}

func block(second int, id, content string, output int, stop string) string {
	return fmt.Sprintf(`{"type":"assistant","sessionId":"s","timestamp":%q,"message":{"id":%q,"model":"m","stop_reason":%s,"content":[%s],`+
		`"usage":{"input_tokens":10,"cache_read_input_tokens":900,"cache_creation_input_tokens":90,"output_tokens":%d}}}`+"\n", at(second), id, stop, content, output)
}

func says(text string) string { return fmt.Sprintf(`{"type":"text","text":%q}`, text) }

func uses(tool string) string {
	return fmt.Sprintf(`{"type":"tool_use","id":%q,"name":%[1]q,"input":{"note":"about %[1]s"}}`, tool)
}

func returns(second int, tool, text string) string {
	return fmt.Sprintf(`{"type":"user","sessionId":"s","timestamp":%q,"message":{"content":[{"type":"tool_result","tool_use_id":%q,"content":"%s"}]}}`+"\n", at(second), tool, text)
}

var claudeSample = typed(0, "first prompt") +
	block(1, "m1", says("first reply"), 4, "null") + block(2, "m1", uses("a"), 4, "null") + returns(3, "a", "first result") +
	block(4, "m1", uses("b"), 120, `"tool_use"`) + returns(8, "b", "second result") +
	block(9, "m2", says("second reply"), 7, `"end_turn"`) + typed(12, "second prompt") +
	`{"type":"assistant","sessionId":"s","timestamp":"` + at(13) + `","isApiErrorMessage":true,"message":{"model":"<synthetic>","content":[` + says("the error") + "]}}\n"

var claudeSteps = []string{"session_start", "prompt", "model_call", "intent a", "ok<3", "intent b", "ok<5", "model_call", "prompt", "error"}

type past struct {
	*recordtest.Trail
	t   *testing.T
	dir string
}

func newPast(t *testing.T) *past { return &past{recordtest.New(t), t, t.TempDir()} }

func (p *past) write(name, text string) string {
	path := filepath.Join(p.dir, name)
	storetest.Check(p.t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func (p *past) take(path string) Report {
	p.t.Helper()
	found, err := Under(path)
	storetest.Check(p.t, err)
	report, err := Import(p.t.Context(), p.Recorder(record.Options{}), found.Heads, func(uint64, uint64) {})
	storetest.Check(p.t, err)
	return report
}

// told returns each entry's session, type, time and content, sorted.
func (p *past) told() (lines []string) {
	for _, r := range p.Records() {
		lines = append(lines, fmt.Sprintf("%s %s %s %s", r.SessionID, r.Type, r.Time.Format(time.TimeOnly), r.Content))
	}
	slices.Sort(lines)
	return lines
}

func (p *past) inputBySession() string {
	sums := map[string]int64{}
	for _, r := range p.Records() {
		if r.Type == shape.TypeModelCall {
			sums[r.SessionID] += *shape.ParseModelCall(r.Content).Usage.InputTokens
		}
	}
	return fmt.Sprint(sums)
}

func TestAReplyInManyLinesIsOneCallWithItsFinalCount(t *testing.T) {
	p := newPast(t)
	report := p.take(p.write("t.jsonl", claudeSample+claudeSample))
	records := p.Expect(claudeSteps...)
	const want = `{"model":"m","text":"first reply","usage":{"input_tokens":1000,"output_tokens":120,"cache_read_tokens":900,"cache_write_tokens":90}}`
	if got := string(records[2].Content); got != want || report.Added != len(records) || len(report.Troubles) > 0 {
		t.Errorf("the call is %s, and the report %+v", got, report)
	}
	for i, second := range []int{0, 0, 1, 2, 3, 4, 8, 9, 12, 13} {
		if r := records[i]; r.Time.Format(time.RFC3339) != at(second) || string(jsonx.Member(r.Metadata, "late")) != "true" {
			t.Errorf("entry %d is of %s, with %s", i, r.Time, r.Metadata)
		}
	}
}

func TestCountsThatAreWrittenAsStringsAreRead(t *testing.T) {
	p := newPast(t)
	p.take(p.write("t.jsonl", regexp.MustCompile(`_tokens":(\d+)`).ReplaceAllString(claudeSample, `_tokens":"$1"`)))
	const want = `{"input_tokens":1000,"output_tokens":120,"cache_read_tokens":900,"cache_write_tokens":90}`
	if got := jsonx.Member(p.Expect(claudeSteps...)[2].Content, "usage"); string(got) != want {
		t.Errorf("the usage is %s", got)
	}
}

func TestAGrowingTranscriptEndsUpAsAWholeOne(t *testing.T) {
	p := newPast(t)
	p.take(p.write("t.jsonl", claudeSample))
	want := p.told()
	for _, step := range []int{37, 151, 700} {
		p := newPast(t)
		for size := step; size < len(claudeSample); size += step {
			p.take(p.write("t.jsonl", claudeSample[:size]))
		}
		p.take(p.write("t.jsonl", strings.TrimSpace(claudeSample)))
		if got := p.told(); !slices.Equal(got, want) {
			t.Errorf("in steps of %d:\n%s\nwant\n%s", step, strings.Join(got, "\n"), strings.Join(want, "\n"))
		}
	}
}

func TestImportsAtOnceAddNothingTwice(t *testing.T) {
	p := newPast(t)
	path := p.write("t.jsonl", claudeSample)
	var all sync.WaitGroup
	for range 4 {
		all.Go(func() { p.take(path) })
	}
	all.Wait()
	p.Expect(claudeSteps...)
}

func TestAnImportBringsBackNothingThatWasErased(t *testing.T) {
	fork := strings.ReplaceAll(claudeSample+typed(20, "own prompt")+block(21, "m3", says("own reply"), 1, `"end_turn"`), `"sessionId":"s"`, `"sessionId":"fork"`)
	for _, erased := range []string{"first prompt", "second prompt", "first reply", "about a", "about b", "second result", "the error", ""} {
		p := newPast(t)
		p.take(p.write("t.jsonl", claudeSample))
		options := seal.EraseOptions{Shard: recordtest.Shard, Session: "s", Grep: erased, Reason: "test"}
		_, err := seal.Erase(t.Context(), (*repo.Repo)(p.Store), options)
		storetest.Check(t, err)
		if report := p.take(p.dir); report.Added != 0 || report.Withheld == 0 {
			t.Errorf("without %q: %+v", erased, report)
		}
		p.take(p.write("fork.jsonl", fork))
		if got := strings.Join(p.told(), "\n"); erased != "" && strings.Contains(got, erased) {
			t.Errorf("%q is back:\n%s", erased, got)
		}
		p.Expect(append(slices.Clone(p.stepsOfErased()), "session_start", "prompt", "model_call")...)
	}
}

func TestAnImportAddsNoRepliesToASessionThatHooksRecordedAndThatWasErased(t *testing.T) {
	p := newPast(t)
	labels := record.Labels{SessionID: "s"}
	storetest.Check(t, p.Recorder(record.Options{}).Event(shape.TypeEnd, labels, []byte("{}")))
	_, err := seal.Erase(t.Context(), (*repo.Repo)(p.Store), seal.EraseOptions{Shard: recordtest.Shard, Session: "s", Reason: "test"})
	storetest.Check(t, err)
	if report := p.take(p.write("t.jsonl", claudeSample)); report.Added != 0 || report.Withheld != len(claudeSteps)-1 {
		t.Errorf("%+v", report)
	}
}

// stepsOfErased returns claudeSteps as they read with the trail's erasures.
func (p *past) stepsOfErased() []string {
	steps := slices.Clone(claudeSteps)
	for i, r := range p.Records()[:len(steps)] {
		if r.Erased && r.Type == shape.TypeIntent {
			steps[i] = "intent "
		} else if r.Erased {
			steps[i] = strings.Replace(steps[i], "ok<", "unknown<", 1)
		}
	}
	return steps
}

func TestAnImportBringsBackNothingThatWasPruned(t *testing.T) {
	p := newPast(t)
	path := p.write("t.jsonl", claudeSample)
	p.take(path)
	_, err := seal.Seal(t.Context(), (*repo.Repo)(p.Store), recordtest.Shard, seal.Options{ArchiveDir: t.TempDir(), Prune: true})
	storetest.Check(t, err)
	if report := p.take(path); report.Added != 0 || report.Withheld == 0 {
		t.Errorf("%+v", report)
	}
}

func TestASessionThatHasStoodStillIsOver(t *testing.T) {
	p := newPast(t)
	path := p.write("t.jsonl", typed(0, "go")+block(1, "m1", uses("a"), 4, "null"))
	if report := p.take(path); len(report.Troubles) != 1 || !report.Troubles[0].Growing {
		t.Errorf("%+v", report)
	}
	p.Expect("session_start", "prompt", "intent a")
	storetest.Check(t, os.Chtimes(path, lastMonth, lastMonth))
	for range 2 {
		p.take(path)
		p.Expect("session_start", "prompt", "intent a", "model_call", "unknown<2", "session_end")
	}
}

func TestWhatIsNotUnderstoodIsCountedAndCostsNothingElse(t *testing.T) {
	p := newPast(t)
	long := strings.Repeat("a line of output ", 50<<20/17)
	text := strings.Replace(claudeSample, "first result", long, 1)
	text = "\ufeff" + strings.Replace(text, "\n", "\r\n\nnot JSON\n[]\n"+`{"type":"new-kind"}`+"\n", 1) + `{"type":"user","mess`
	report := p.take(p.write("t.jsonl", text))
	if trouble := report.Troubles[0]; report.NotUnderstood != 4 || trouble.Unreadable != 2 || trouble.Unknown["new-kind"] != 1 || !trouble.Cut {
		t.Errorf("%+v", report)
	}
	// A commit comes after the long line, when the reply is not yet whole.
	records := p.Expect(slices.Concat(claudeSteps[:2], []string{"intent a", "ok<2", "model_call"}, claudeSteps[5:])...)
	if blobs := records[3].Blobs; len(blobs) != 1 || int(blobs[0].Size) != len(long)+2 {
		t.Errorf("the long result is in %+v", blobs)
	}
}

func TestOnlyWhatAPersonSentIsAPrompt(t *testing.T) {
	marked := func(second int, mark string) string {
		return strings.Replace(typed(second, "no"), "{", "{"+mark+",", 1)
	}
	p := newPast(t)
	p.take(p.write("t.jsonl", marked(0, `"isMeta":true`)+marked(1, `"isCompactSummary":true`)+marked(2, `"origin":{"kind":"task-notification"}`)+
		typed(3, "<command-name>/clear</command-name>")+typed(4, "<local-command-stdout></local-command-stdout>")+typed(5, "[Request interrupted by user]")+
		typed(6, "<command-message>x</command-message><command-name>/review</command-name><command-args>a<b</command-args>")+block(7, "m", "", 1, `"end_turn"`)+
		`{"type":"attachment","timestamp":"`+at(8)+`","attachment":{"type":"queued_command","commandMode":"prompt","prompt":"and this"}}`))
	if got := string(p.Expect("session_start", "prompt", "model_call", "prompt")[1].Content); got != `{"prompt":"/review a<b"}` {
		t.Error(got)
	}
}

func TestACopyOfCodexsRunningTotalsCountsOnce(t *testing.T) {
	meta := func(second int, id, members string) string {
		return fmt.Sprintf(`{"timestamp":%q,"type":"session_meta","payload":{"id":%q,"cwd":"/"%s}}`+"\n", at(second), id, members)
	}
	count := func(second, total, last int) string {
		return strings.Repeat(fmt.Sprintf(`{"timestamp":%q,"type":"event_msg","payload":{"type":"token_count","info":`+
			`{"total_token_usage":{"input_tokens":%d},"last_token_usage":{"input_tokens":%d}}}}`+"\n", at(second), total, last), 2)
	}
	parent := meta(0, "parent", "") + count(1, 400, 400) + count(2, 1000, 600)
	for _, link := range []string{`,"forked_from_id":"parent"`, `,"source":{"subagent":{"thread_spawn":{"parent_thread_id":"parent"}}}`} {
		for _, c := range []struct {
			copied int
			// order names what is written, in capitals, and what is imported.
			order string
		}{{2, "PCpc"}, {2, "CcPp"}, {60, "PCcp"}, {60, "CcPp"}, {65, "PCcp"}} {
			p, texts := newPast(t), map[rune]string{'p': parent}
			texts['c'] = meta(60, "child", link) + meta(c.copied, "parent", "") + count(c.copied, 400, 400) + count(c.copied, 1000, 600) + count(70, 1200, 200)
			for _, step := range c.order {
				if name := step | ' '; name != step {
					p.write(string(name)+".jsonl", texts[name])
				} else {
					p.take(filepath.Join(p.dir, string(name)+".jsonl"))
				}
			}
			if got := p.inputBySession(); got != "map[child:200 parent:1000]" {
				t.Errorf("%s %v: %s", link, c, got)
			}
		}
	}
}

func TestAnUnmarkedForkCountsOnceAndLookalikesEach(t *testing.T) {
	p := newPast(t)
	fork := claudeSample + typed(20, "own") + block(21, "m3", says("own"), 1, `"end_turn"`)
	p.write("1.jsonl", claudeSample)
	p.write("0.jsonl", strings.ReplaceAll(fork, `"sessionId":"s"`, `"sessionId":"t"`))
	p.write("2.jsonl", strings.NewReplacer(`"sessionId":"s"`, `"sessionId":"u"`, "T10:", "T11:").Replace(claudeSample)) // a gateway's IDs may repeat
	storetest.Check(t, os.Chtimes(filepath.Join(p.dir, "1.jsonl"), time.Now(), time.Now().Add(-time.Minute)))
	if p.take(p.dir); p.inputBySession() != "map[s:2000 t:1000 u:2000]" || len(p.Records()) != 2*len(claudeSteps)+3 {
		t.Error(strings.Join(p.told(), "\n"))
	}
}

// FuzzImport holds that any file is taken without an error, and that taking it again adds nothing.
func FuzzImport(f *testing.F) {
	f.Add([]byte(claudeSample))
	f.Add([]byte(codexSample))
	f.Add([]byte(`{"sessionId":"g","projectHash":"0"}` + "\n" + `{"type":"user","id":"u","content":[{"text":"go"}]}` + "\n" +
		`{"type":"gemini","id":"r","tokens":{"input":1},"toolCalls":[{"id":"a","name":"replace","status":"success",` +
		`"resultDisplay":{"fileDiff":"","filePath":"f","originalContent":"a\n","newContent":"b\n"}}]}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		p := newPast(t)
		path := p.write("t.jsonl", string(text))
		p.take(path)
		if again := p.take(path); again.Added != 0 {
			t.Errorf("%+v\n%s", again, strings.Join(p.told(), "\n"))
		}
	})
}
