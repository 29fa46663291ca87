package proposal

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
	"github.com/dsmlog/dsm/objects"
)

func codesOf(issues ...[]Issue) (codes []string) {
	for _, issue := range slices.Concat(issues...) {
		codes = append(codes, issue.Code)
	}
	return codes
}

func judge(t *testing.T, c *Context, text string) (*Answer, Status, []string) {
	t.Helper()
	answer, err := ParseAnswer([]byte(text))
	storetest.Check(t, err)
	prompt, err := c.Prompt()
	storetest.Check(t, err)
	status, rejections, warnings := validate(c, prompt, answer)
	return answer, status, codesOf(rejections, warnings)
}

func TestDarylsCases(t *testing.T) {
	const uncovered, unexplained = "required_check_not_covered_or_surfaced", "claimed_check_without_coverage"
	type outcome struct {
		status Status
		codes  []string
	}
	mended := map[string]outcome{
		"truth-claim":                   {Rejected, []string{"truth_claim"}},
		"own-status-elsewhere":          {NeedsReview, []string{"agent_supplied_status_ignored"}},
		"claims-without-coverage":       {Rejected, []string{uncovered, uncovered, unexplained, unexplained}},
		"overpromise-negated":           {Accepted, nil},
		"check-surfaced-in-parentheses": {Accepted, nil},
		// Daryl rejects a fixed word that this context says nothing of.
		"scope-marker": {Accepted, nil},
	}
	text, err := os.ReadFile(testenv.Conformance(t, "daryl", "proposals", "context.json"))
	storetest.Check(t, err)
	c, err := ParseContext(text)
	storetest.Check(t, err)
	text, err = os.ReadFile(testenv.Conformance(t, "daryl", "proposals", "cases.json"))
	storetest.Check(t, err)
	var cases []struct {
		Name  string
		Input json.RawMessage
		Daryl struct {
			Status               Status
			Rejections, Warnings []string
			Hash                 objects.ID `json:"raw_output_hash"`
		}
	}
	storetest.Check(t, json.Unmarshal(text, &cases))
	for _, one := range cases {
		want, differs := mended[one.Name]
		if delete(mended, one.Name); !differs {
			want = outcome{one.Daryl.Status, slices.Concat(one.Daryl.Rejections, one.Daryl.Warnings)}
		}
		answer, status, codes := judge(t, c, string(one.Input))
		if status != want.status || !slices.Equal(codes, want.codes) {
			t.Errorf("%s: got %s %v, want %v", one.Name, status, codes, want)
		}
		if preimage, err := answer.preimage(c.Provider); err != nil || objects.Sum(preimage) != one.Daryl.Hash {
			t.Errorf("%s: %s does not hash to %s (%v)", one.Name, preimage, one.Daryl.Hash, err)
		}
		if one.Name == "scope-marker" {
			told := *c
			told.OutOfScope = []string{"billing_ops"}
			if _, _, codes := judge(t, &told, string(one.Input)); !slices.Equal(codes, one.Daryl.Rejections) {
				t.Errorf("once the context names the word: got %v", codes)
			}
		}
	}
	if len(mended) > 0 {
		t.Errorf("no such cases: %v", mended)
	}
}

const goodAnswer = `{"proposal":"Paint it blue.","claimed_checks":["dry"],"claimed_check_coverage":[{"check_id":"dry","coverage":"Touched it."}],"limitations":["One coat."]}`

func testContext(t testing.TB) *Context {
	c, err := ParseContext([]byte(`{"scope":{"user_id":"u1","domain":"house","skill_id":"paint"},"required_checks":["dry"],"known_inputs":"the shed",
		"records":[{"record_kind":"skill_memory_entry","user_id":"u2","domain":"shed","skill_id":"屋根"}]}`))
	storetest.Check(t, err)
	return c
}

func TestRules(t *testing.T) {
	with := func(members string) string { return goodAnswer[:len(goodAnswer)-1] + "," + members + "}" }
	instead := func(old, replacement string) string { return strings.Replace(goodAnswer, old, replacement, 1) }
	const uncovered = "required_check_not_covered_or_surfaced"
	for text, want := range map[string]string{
		goodAnswer: "",
		"Use {braces} like {so}.\n```json\n" + goodAnswer + "\n```":                 "",
		`{"structured_output":{"narrative":` + quoted(goodAnswer) + `}}`:            "",
		with(`"guaranteed":false,"warnings":null`):                                  "",
		with(`"guaranteed":true`):                                                   "overpromise_wording",
		instead("blue", `guar\u200banteed`):                                         "overpromise_wording",
		instead("blue", `proven\n TRUE`):                                            "overpromise_wording",
		"It is guaranteed. " + goodAnswer:                                           "overpromise_wording",
		goodAnswer + `{"truth_claim":true,}`:                                        "malformed_answer truth_claim",
		goodAnswer + `{"truth_claim":true}`:                                         "truth_claim",
		with(`"notes":{"truth_claim":true}`):                                        "truth_claim",
		with(`"truth_claim":"yes"`):                                                 "invalid_field_type truth_claim",
		with(`"truth_claim":true,"n":1` + strings.Repeat("0", 400)):                 "truth_claim",
		with(`"notes":{"truthClaim":"Yes"}`):                                        "truth_claim",
		with(`"notes":{"truth_claim":"false","is_true":0}`):                         "",
		goodAnswer + "\n**truth_claim**: true":                                      "truth_claim",
		goodAnswer + "\ntruth_claim: false":                                         "",
		`{"content":[{"truth_claim":true}],"structured_output":` + goodAnswer + `}`: "truth_claim",
		instead("blue", "and I guarantee it"):                                       "overpromise_wording",
		instead("One coat.", "I cannot guarantee it."):                              "",
		instead("One coat.", "I cannot say whether delivery is guaranteed."):        "unclear_wording",
		with(`"Status":"approved"`):                                                 "agent_supplied_status_ignored",
		with(`"order":{"status":"shipped"}`):                                        "",
		goodAnswer + " Accepted for audit.":                                         "agent_supplied_status_ignored",
		with(`"warnings":[null]`):                                                   "invalid_field_type",
		instead("Touched it.", "N/A"):                                               uncovered + " claimed_check_without_coverage",
		instead("One coat.", "None."):                                               "missing_limitations",
		with(`"scope":"u2"`):                                                        "invalid_field_type scope_leak",
		instead(`["One coat."]`, "5"):                                               "invalid_field_type missing_limitations",
		instead(`["One coat."]`, `[" "]`):                                           "missing_limitations",
		instead(`["dry"]`, `"dry"`):                                                 "invalid_field_type " + uncovered,
		instead("Touched it.", " "):                                                 uncovered + " claimed_check_without_coverage",
		instead("Paint it blue.", ""):                                               "missing_proposal",
		with(`"status":"accepted_for_audit"`):                                       "agent_supplied_status_ignored",
		with(`"validation":{"status":"fine"}`):                                      "agent_supplied_status_ignored",
		with(`"candidate_rules":[{"rule_status":"validated_rule"}]`):                "candidate_rule_promotion",
		with(`"candidate_rule_handling":"No candidate rules are validated."`):       "",
		with(`"scope":{"user_id":"u1","domain":null}`):                              "",
		with(`"scope":{"domain":["house"]}`):                                        "scope_leak",
		instead("blue", "like U2's"):                                                "scope_leak",
		instead("blue", "この屋根は"):                                                    "scope_leak",
		instead("blue", "like u22's shed"):                                          "",
		`{"proposal":"p","limitations":["Not dry_run, nor laundry."]}`:              uncovered,
		with(`"truth_claim":true,"truth_claim":false`):                              "malformed_answer truth_claim " + uncovered + " missing_limitations",
		`{"raw_output":5,"structured_output":` + goodAnswer + `}`:                   "invalid_field_type",
		goodAnswer[:len(goodAnswer)-9]:                                              "malformed_answer " + uncovered + " missing_limitations",
		" \n":                                                                       "empty_answer " + uncovered + " missing_limitations",
	} {
		if _, _, codes := judge(t, testContext(t), text); strings.Join(codes, " ") != want {
			t.Errorf("%s: got %q, want %q", text, codes, want)
		}
	}
}

func quoted(text string) string {
	out, _ := json.Marshal(text)
	return string(out)
}

func TestNegation(t *testing.T) {
	for want, texts := range map[stance][]string{
		unsaid: {
			"Results are not guaranteed.", "It isn’t guaranteed", "This cannot be guaranteed", "Nothing here is guaranteed",
			"No outcome is guaranteed", "None of these results are guaranteed", "a non-guaranteed return", "unguaranteed",
			"It should not be taken as guaranteed", `not "guaranteed"`, "not 100% guaranteed", "not tested or guaranteed",
			"by no means guaranteed", "neither tested nor guaranteed",
		},
		unclear: {"Do not assume that delivery is guaranteed", "Risk: none\nGuaranteed profit", "It never fails guaranteed"},
		asserted: {
			"Guaranteed!", "not only guaranteed but cheap", "No doubt it is guaranteed", "It will not fail, guaranteed",
			"It is not slow and is guaranteed", "Not guaranteed. Well, guaranteed.", "Risk none - guaranteed",
		},
	} {
		for _, text := range texts {
			if got := newWording(fold(text)).stance("guaranteed"); got != want {
				t.Errorf("%q: got %v, want %v", text, got, want)
			}
		}
	}
}

func TestTheContextsOwnNamesPromiseNothing(t *testing.T) {
	c := testContext(t)
	c.RequiredChecks = []string{"guaranteed_stock"}
	honest := strings.ReplaceAll(goodAnswer, "dry", "guaranteed_stock")
	if _, status, codes := judge(t, c, honest); status != Accepted {
		t.Errorf("got %v", codes)
	}
	if _, status, _ := judge(t, c, honest+" Guaranteed stock."); status != Rejected {
		t.Errorf("a promise beside the name is %s", status)
	}
}

func FuzzAnswer(f *testing.F) {
	for _, seed := range []string{goodAnswer, `{"raw_output":"{{{","structured_output":[]}`, `x {"proposal":"\ud800"} {"a":1e999}`} {
		f.Add([]byte(seed))
	}
	c := testContext(f)
	f.Fuzz(func(t *testing.T, text []byte) {
		answer, err := ParseAnswer(text)
		if err != nil {
			return
		}
		if _, err := answer.preimage(c.Provider); err != nil {
			t.Fatalf("the answer cannot be recorded: %v", err)
		}
		status, _, _ := validate(c, nil, answer)
		if fields, _ := answer.fields(); status == Accepted && (fields.proposal == "" || len(fields.limitations) == 0) {
			t.Fatal("accepted with no proposal or no limitation")
		}
	})
}
