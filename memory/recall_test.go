package memory

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/repo"
)

var now = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

func entry(text string, daysOld float64) store.Event {
	return store.Event{Time: now.Add(-time.Duration(daysOld * float64(24*time.Hour))), Body: store.Text([]byte(text))}
}

func storeOf(t *testing.T, events ...store.Event) *store.Store {
	s := storetest.InMemory(t)
	_, err := s.Append("notes", events...)
	storetest.Check(t, err)
	return s
}

func find(t *testing.T, s *store.Store, query string, limit int) []Match {
	result, err := Recall(t.Context(), (*repo.Repo)(s), query, RecallOptions{Limit: limit, Now: now})
	storetest.Check(t, err)
	return result.Matches
}

func TestEveryScriptIsSearched(t *testing.T) {
	// Each query must find its own text and no other.
	cases := [][]string{
		{"客户要求对订单1042退款。", "退款", "订单", "1042", "退"},
		{"银行拒绝了贷款申请", "贷款"},
		{"東京への予約をキャンセルしました", "予約", "キャンセル", "ｷｬﾝｾﾙ", "東京"},
		{"猫は窓辺にいる", "猫が好き"},
		{"고객이 환불을 요청했습니다", "환불"},
		{"ลูกค้าขอคืนเงิน", "คืนเงิน"},
		{"Ο πελάτης ζήτησε επιστροφή", "ΠΕΛΑΤΗΣ", "επιστροφη"},
		{"Клиент просит ВОЗВРАТ", "возврат"},
		{"طَلَبَ العميل استرداد المبلغ", "طلب", "استرداد"},
		{"ग्राहक ने धनवापसी मांगी", "धनवापसी"},
		{"L'e\u0301lectrovanne est bloquée", "électrovanne", "BLOQUEE"},
		{"Straße in Łódź, Ørsted, Œuvre, Đà", "STRASSE", "STRAẞE", "lodz", "orsted", "oeuvre", "da"},
		{"Rück\u00aderstattung", "ruckerstattung"},
		{"می\u200cخواهم مـــرحبا", "میخواهم", "مرحبا"},
		{`{"action":"get_user_details","args":{"id":"ＺＦＡ０４Ｙ","n":9007199254740993}}`, "user details", "zfa04y", "9007199254740993"},
		{`{"text":"first\nsecond \u53d1\u7968"}`, "second", "发票"},
		{`{"output":"{\"city\": \"\\u5317\\u4eac\"}"}`, "北京"},
		{`C:\temp\notes`, "temp", "notes"},
	}
	var events []store.Event
	for _, c := range cases {
		events = append(events, entry(c[0], 0))
	}
	s := storeOf(t, events...)
	for seq, c := range cases {
		for _, query := range c[1:] {
			if matches := find(t, s, query, 0); len(matches) != 1 || matches[0].Seq != uint64(seq) {
				t.Errorf("%q gave %+v", query, matches)
			}
		}
	}
}

func TestScoresAreBM25WithRecency(t *testing.T) {
	random := rand.New(rand.NewPCG(7, 7))
	texts, ages := make([][]string, 2500), make([]float64, 2500)
	var events []store.Event
	holding, total := map[string]float64{}, 0.0
	for i := range texts {
		for range 1 + random.IntN(30) {
			texts[i] = append(texts[i], fmt.Sprint("w", int(random.ExpFloat64()*20)))
		}
		for _, word := range slices.Compact(slices.Sorted(slices.Values(texts[i]))) {
			holding[word]++
		}
		ages[i], total = float64(random.IntN(60)), total+float64(len(texts[i]))
		events = append(events, entry(strings.Join(texts[i], " "), ages[i]))
	}
	n, want := float64(len(texts)), make([]float64, len(texts))
	for i, text := range texts {
		for _, word := range []string{"w1", "w30", "w70"} {
			tf := float64(len(text) - len(slices.DeleteFunc(slices.Clone(text), func(w string) bool { return w == word })))
			idf := math.Log(1 + (n-holding[word]+0.5)/(holding[word]+0.5))
			want[i] += idf * tf * 2.2 / (tf + 1.2*(0.5+0.5*float64(len(text))/(total/n))) * (0.5 + 0.5*math.Pow(0.5, ages[i]/14))
		}
	}
	distinct := map[string]float64{}
	for i, text := range texts {
		distinct[strings.Join(text, " ")] = max(distinct[strings.Join(text, " ")], want[i])
	}
	matches, best := find(t, storeOf(t, events...), "w1 w30 w70 w30", 25), slices.Sorted(maps.Values(distinct))
	if len(matches) != 25 {
		t.Fatalf("%d matches", len(matches))
	}
	for rank, m := range matches {
		if math.Abs(m.Score-want[m.Seq]) > 1e-4 || math.Abs(m.Score-best[len(best)-1-rank]) > 1e-4 {
			t.Errorf("rank %d: entry %d scores %v, want %v, and that rank %v", rank, m.Seq, m.Score, want[m.Seq], best[len(best)-1-rank])
		}
	}
}

func TestEntriesThatSayTheSameAreOneMatch(t *testing.T) {
	policy := strings.Repeat("Refund a bag that is lost. ", 30)
	events := []store.Event{entry("refund 1", 1), entry(`{"refund":49}`, 1), entry(`{"refund":500}`, 1), entry("refund 1", 0)}
	events[3].Type = "other"
	for episode := range 30 {
		events = append(events, entry("refund 1", 2), entry(fmt.Sprintf(`{"episode":%d,"text":%q}`, 100+episode, policy), float64(30-episode)))
	}
	s := storeOf(t, events...)
	for query, want := range map[string]map[uint64]int{
		"refund": {0: 31, 1: 1, 2: 1, 3: 1, 63: 30},
		// A word of the query sets a copy apart.
		"bag 100 101": {5: 1, 7: 1, 63: 28},
	} {
		for _, limit := range []int{2, 10} {
			matches := find(t, s, query, limit)
			if len(matches) != min(limit, len(want)) || slices.ContainsFunc(matches, func(m Match) bool { return m.Count != want[m.Seq] }) {
				t.Errorf("%q: want the counts %v by seq, got %+v", query, want, matches)
			}
		}
	}
}

func TestAnEnvelopeIsNotSearched(t *testing.T) {
	const envelope = `"session_id":"s","transcript_path":"/home/t.jsonl","cwd":"/shop","hook_event_name":"Stop"`
	var events []store.Event
	for _, e := range [][2]string{
		{"prompt", `{` + envelope + `,"prompt":"alpha"}`},
		{"hook", `{` + envelope + `,"effort":{"level":"usage"},"last_assistant_message":"beta","stop_hook_active":false}`},
		{"model_call", `{"model":"m","text":"gamma","usage":{"input_tokens":1}}`},
		{"file_change", `{"path":"delta.py","before":null,"after":"abc","diff":"+epsilon"}`},
		{"hook", `{` + envelope + `}`},
	} {
		events = append(events, store.Event{Type: e[0], Body: store.Text([]byte(e[1]))})
	}
	s := storeOf(t, events...)
	if matches := find(t, s, "transcript shop stop session prompt message usage tokens before abc", 0); len(matches) != 0 {
		t.Errorf("found %+v", matches)
	}
	for query, snippet := range map[string]string{"alpha": "alpha", "beta": "beta", "gamma": "gamma", "delta": "created delta.py +epsilon"} {
		if matches := find(t, s, query, 0); len(matches) != 1 || matches[0].Snippet != snippet {
			t.Errorf("%q found %+v", query, matches)
		}
	}
}

func TestAReplyAndTheEndOfItsTurnAreOneMatch(t *testing.T) {
	s := storeOf(t,
		store.Event{Type: "model_call", Body: store.Text([]byte(`{"model":"m","text":"It adds."}`))},
		store.Event{Type: "hook", Body: store.Text([]byte(`{"hook_event_name":"Stop","last_assistant_message":"It adds.","session_crons":[]}`))},
		store.Event{Type: "hook", Body: store.Text([]byte(`{"hook_event_name":"AfterAgent","prompt":"Mend it.","prompt_response":"It adds."}`))})
	if matches := find(t, s, "adds", 0); len(matches) != 1 || matches[0].Count != 3 {
		t.Errorf("found %+v", matches)
	}
}

func TestACallThatNeverRanRanksLowAndSaysSo(t *testing.T) {
	s := storetest.InMemory(t)
	call := func(intent, result string) {
		_, err := s.Append("notes", store.Event{Type: "intent", Body: store.Text([]byte(intent))})
		storetest.Check(t, err)
		begun, err := s.Resolve("notes")
		storetest.Check(t, err)
		_, err = s.Append("notes", store.Event{Type: "result", Links: []objects.ID{begun.ID}, Body: store.Text([]byte(result))})
		storetest.Check(t, err)
	}
	const remove, refusal = `{"action":"Bash","args":{"command":"rm calc.py"}}`, `{"outcome":"denied","result":"rm calc.py is denied"}`
	call(`{"action":"Edit","args":{"file_path":"calc.py","old_string":"return a - b","new_string":"return a + b"}}`, `{"outcome":"ok"}`)
	call(remove, refusal)
	const query = "why was calc.py changed"
	if best := find(t, s, query, 1); len(best) != 1 || best[0].Outcome != "ok" || best[0].Snippet != "Edit calc.py -return a - b +return a + b" {
		t.Errorf("found %+v", best)
	}
	pack, err := Context(t.Context(), (*repo.Repo)(s), query, ContextOptions{})
	if storetest.Check(t, err); !strings.Contains(pack.Text, ", outcome denied) Bash ") {
		t.Errorf("the pack is\n%s", pack.Text)
	}

	call(remove, `{"outcome":"ok"}`)
	call(remove, refusal)
	if best := find(t, s, "rm", 1); len(best) != 1 || best[0].Seq != 4 || best[0].Outcome != "ok" || best[0].Count != 3 {
		t.Errorf("with one that ran, found %+v", best)
	}
}

func TestASessionIsSearchedWithTheTracesThatJoinIt(t *testing.T) {
	const trace = "4bf92f3577b34da6a3ce929d0e0e4736"
	early, joining, other := entry("refund asked", 0), entry("refund paid", 0), entry("refund refused", 0)
	early.SessionID, joining.SessionID, other.SessionID = trace, "chat", "other"
	joining.Metadata = []byte(`{"trace":"` + trace + `","joins":true}`)
	found, err := Recall(t.Context(), (*repo.Repo)(storeOf(t, early, joining, other)), "refund", RecallOptions{Session: "chat"})
	storetest.Check(t, err)
	if len(found.Matches) != 2 || found.Matches[0].Seq+found.Matches[1].Seq != 1 {
		t.Errorf("found %+v", found.Matches)
	}
}

func TestTimeStatusAndSections(t *testing.T) {
	cases := []struct {
		text, kind, session string
		daysOld             float64
		status              string
		section             int
	}{
		{"alpha", "", "", 40, outdated, sectionUncertain},
		{"beta", "", "", 9, stillRelevant, sectionPast},
		{"beta", "error", "", 8, stillRelevant, sectionPast},
		{"beta gamma", "", "", 0.5, stillRelevant, sectionRecent},
		{`{"statement":"delta"}`, "fact", "", 3, stillRelevant, sectionFacts},
		{`{"statement":"epsilon"}`, "hypothesis", "", 0, stillRelevant, sectionUncertain},
		{"zeta", "", "here", 3, stillRelevant, sectionWorking},
	}
	events := []store.Event{{Type: "session_start", Body: store.Text([]byte("alpha"))}}
	for _, c := range cases {
		e := entry(c.text, c.daysOld)
		e.Type, e.SessionID = c.kind, c.session
		events = append(events, e)
	}
	s := storeOf(t, events...)
	pack, err := Context(t.Context(), (*repo.Repo)(s), "alpha beta gamma delta epsilon zeta", ContextOptions{RecallOptions: RecallOptions{Now: now}, CurrentSession: "here"})
	storetest.Check(t, err)
	for i, c := range cases {
		record, err := s.Resolve(fmt.Sprint("notes@", i+1))
		storetest.Check(t, err)
		if !slices.ContainsFunc(pack.sections[c.section], func(item item) bool { return item.ID == record.ID && item.TimeStatus == c.status }) {
			t.Errorf("%+v is not in its place:\n%s", c, pack.Text)
		}
	}
}

func TestAPackNeverExceedsItsBudget(t *testing.T) {
	var events []store.Event
	for i := range 12 {
		events = append(events, entry(fmt.Sprint("refund ", strings.Repeat("退款*<\n## x ", 5*i)), float64(5*i)))
	}
	s := storeOf(t, events...)
	for _, asJSON := range []bool{false, true} {
		dropped := len(events)
		for budget := 1; dropped > 0; budget += 1 + budget/10 {
			p, err := Context(t.Context(), (*repo.Repo)(s), "refund", ContextOptions{RecallOptions: RecallOptions{Now: now}, MaxTokens: budget, JSON: asJSON})
			if errors.Is(err, fault.ErrInvalid) && budget < 100 {
				continue
			}
			storetest.Check(t, err)
			if p.Tokens > budget || p.Tokens != (len(p.Text)+3)/4 || p.Dropped > dropped || strings.Count(p.Text, "v1:") != len(events)-p.Dropped ||
				strings.Contains(p.Text, "\n## x") || json.Valid([]byte(p.Text)) != asJSON {
				t.Fatalf("budget %d, estimate %d:\n%s", budget, p.Tokens, p.Text)
			}
			dropped = p.Dropped
		}
	}
}

func TestASnippetShowsTheRarestWords(t *testing.T) {
	for _, filler := range []string{"the order was filed ", "记录已经保存"} {
		for _, before := range []int{0, 7, 33, 100} {
			text := "order " + strings.Repeat(filler, before) + " ZFA04Y " + strings.Repeat(filler, 100-before)
			got := find(t, storeOf(t, entry(text, 0), entry("order", 0)), "order zfa04y", 1)[0].Snippet
			if !strings.Contains(got, "ZFA04Y") || utf8.RuneCountInString(got) > snippetWidth+26 {
				t.Errorf("after %d: %q", before, got)
			}
		}
	}
}

// TestAirlineTrace asks for reservation codes that only one episode mentions,
// alone and among words that many do.
func TestAirlineTrace(t *testing.T) {
	trace, err := os.ReadFile(testenv.Conformance(t, "traces", "airline-agent.jsonl"))
	storetest.Check(t, err)
	var events []store.Event
	var episodes []string
	mentions := map[string][]string{}
	code := regexp.MustCompile(`reservation_id\\": ?\\"([A-Z0-9]{6})\\"`)
	for line := range bytes.Lines(trace) {
		events, episodes = append(events, entry(string(line), 0)), append(episodes, string(jsonx.Member(line, "episode")))
		for _, m := range code.FindAllSubmatch(line, -1) {
			mentions[string(m[1])] = nil
		}
	}
	for code := range mentions {
		for i, e := range events {
			if bytes.Contains(e.Content, []byte(code)) && !slices.Contains(mentions[code], episodes[i]) {
				mentions[code] = append(mentions[code], episodes[i])
			}
		}
	}
	s, asked := storeOf(t, events...), 0
	for _, code := range slices.Sorted(maps.Keys(mentions)) {
		in := mentions[code]
		if len(in) > 1 || asked == 20 {
			continue
		}
		asked++
		for _, query := range []string{code, "reservation " + code} {
			if best := find(t, s, query, 1)[0]; episodes[best.Seq] != in[0] || !strings.Contains(best.Snippet, code) {
				t.Errorf("%q found episode %s, want %s: %s", query, episodes[best.Seq], in[0], best.Snippet)
			}
		}
	}
	if asked < 20 {
		t.Errorf("only %d codes were asked for", asked)
	}
	prompts, shown := bytes.Count(trace, []byte(`"role": "system"`)), map[string]bool{}
	matches := find(t, s, "baggage refund", 0)
	for _, m := range matches {
		shown[m.Snippet] = true
	}
	if len(shown) != 10 || matches[0].Count != prompts {
		t.Errorf("want ten answers, the first with %d copies: %+v", prompts, matches)
	}
}
