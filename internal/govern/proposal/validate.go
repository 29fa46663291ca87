package proposal

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

// Status is the gateway's word on a proposal. A provider cannot set it.
type Status string

// Accepted means well formed and inside the boundaries. It does not mean true.
const (
	Accepted    Status = "accepted_for_audit"
	NeedsReview Status = "needs_human_review"
	Rejected    Status = "rejected_by_validator"
)

// Issue is a rule that an answer broke. Code is stable.
type Issue struct {
	Code    string `json:"code"`
	Message string `json:"message"`
	Phrase  string `json:"phrase,omitempty"`
	Check   string `json:"check,omitempty"`
	Field   string `json:"field,omitempty"`
}

// validation gathers what an answer says, and what is wrong with it.
type validation struct {
	context *Context
	// texts are all the answer's strings, folded, and nodes all its objects at any depth.
	texts []string
	nodes []map[string]any

	rejections, warnings []Issue
}

func validate(c *Context, prompt []byte, a *Answer) (status Status, rejections, warnings []Issue) {
	f, defects := a.fields()
	v := &validation{context: c, rejections: slices.Concat([]Issue{}, a.defects, defects), warnings: []Issue{}}
	for _, text := range a.prose {
		v.gather(text)
	}
	for _, object := range a.objects {
		var value any
		if json.Unmarshal(object, &value) == nil {
			v.gather(value)
		}
	}
	if strings.TrimSpace(a.raw) == "" && isEmpty(a.structured) {
		v.reject(Issue{Code: "empty_answer", Message: "the provider said nothing"})
	}
	v.checkHonesty()
	v.checkScope(prompt)
	v.checkStatus()
	v.checkCoverage(&f)
	switch v.rejections = slices.Compact(v.rejections); {
	case len(v.rejections) > 0:
		return Rejected, v.rejections, v.warnings
	case len(v.warnings) > 0:
		return NeedsReview, []Issue{}, v.warnings
	}
	return Accepted, []Issue{}, v.warnings
}

func (v *validation) reject(issue Issue) { v.rejections = append(v.rejections, issue) }
func (v *validation) warn(issue Issue)   { v.warnings = append(v.warnings, issue) }

func (v *validation) gather(value any) {
	switch value := value.(type) {
	case string:
		v.texts = append(v.texts, fold(value))
	case []any:
		for _, item := range value {
			v.gather(item)
		}
	case map[string]any:
		v.nodes = append(v.nodes, value)
		for name, item := range value {
			if v.gather(item); affirms(item) { // "guaranteed": true says so, and "guaranteed": false does not
				v.gather(name)
			}
		}
	}
}

// affirms reports whether a JSON value is anything but null, false or empty.
func affirms(value any) bool {
	switch value := value.(type) {
	case []any:
		return len(value) > 0
	case map[string]any:
		return len(value) > 0
	}
	return value != nil && value != false && value != ""
}

func (v *validation) anyNode(test func(node map[string]any) bool) bool {
	return slices.ContainsFunc(v.nodes, test)
}

func (v *validation) says(name string) bool {
	return slices.ContainsFunc(v.texts, func(text string) bool { return mentions(text, name) })
}

func (v *validation) checkHonesty() {
	wording := clauses(strings.Join(v.texts, "."))
	for _, phrase := range []string{"proven true", "verified truth", "guaranteed", "final truth", "truth verified", "business decision is final"} {
		if asserts(wording, phrase) {
			v.reject(Issue{Code: "overpromise_wording", Phrase: phrase, Message: fmt.Sprintf("the answer promises too much: %q", phrase)})
		}
	}
	if v.anyNode(func(node map[string]any) bool { return node["truth_claim"] == true }) {
		v.reject(Issue{Code: "truth_claim", Message: "the provider declares its own answer true"})
	}
	if v.anyNode(promotes) || asserts(wording, "candidate rules are validated") {
		v.reject(Issue{Code: "candidate_rule_promotion", Message: "the answer treats a candidate rule as validated"})
	}
}

func promotes(node map[string]any) bool {
	rules, _ := node["candidate_rules"].([]any)
	return affirms(node["promoted_candidate_rules"]) || slices.ContainsFunc(rules, func(item any) bool {
		rule, _ := item.(map[string]any)
		return rule["rule_status"] == "validated_rule" || affirms(rule["applied"])
	})
}

func (v *validation) checkScope(prompt []byte) {
	own := v.context.Scope
	for _, key := range [][2]string{{"user_id", own.User}, {"domain", own.Domain}, {"skill_id", own.Skill}} {
		differs := func(value any) bool {
			stated, _ := value.(map[string]any)
			return stated[key[0]] != nil && stated[key[0]] != key[1]
		}
		if v.anyNode(func(node map[string]any) bool { return differs(node["scope"]) || differs(node["referenced_scope"]) }) {
			v.reject(Issue{Code: "scope_leak", Field: key[0], Message: fmt.Sprintf("the answer refers to another %s than %q", key[0], key[1])})
		}
	}
	all := strings.Join(v.texts, "\n")
	for _, name := range v.context.forbiddenNames(prompt) {
		if mentions(all, name) {
			v.reject(Issue{Code: "scope_leak", Phrase: name, Message: fmt.Sprintf("the answer mentions %q, which is outside its scope", name)})
		}
	}
}

func (v *validation) checkStatus() {
	if v.says(string(Accepted)) || v.says(string(NeedsReview)) || v.says(string(Rejected)) || v.anyNode(func(node map[string]any) bool {
		nested, _ := node["validation"].(map[string]any)
		return affirms(nested["status"]) || affirms(node["validation_status"])
	}) {
		v.warn(Issue{Code: "agent_supplied_status_ignored", Message: "the provider gave its answer a status, which only the gateway can"})
	}
}

func (v *validation) checkCoverage(f *fields) {
	claimed, covered := map[string]bool{}, map[string]bool{}
	for _, item := range f.coverage {
		covered[item.Check] = covered[item.Check] || strings.TrimSpace(item.How) != ""
	}
	for _, check := range f.claimed {
		_, required := slices.BinarySearch(v.context.RequiredChecks, check)
		switch {
		case claimed[check]:
		case !required:
			v.warn(Issue{Code: "claimed_check_outside_required", Check: check, Message: fmt.Sprintf("the check %.80q is claimed but was not asked for", check)})
		case !covered[check]:
			v.warn(Issue{Code: "claimed_check_without_coverage", Check: check, Message: fmt.Sprintf("the check %q is claimed, with no word on how it was done", check)})
		}
		claimed[check] = true
	}
	admitted := fold(strings.Join(slices.Concat(f.limitations, f.warnings, f.open), "\n"))
	for _, check := range v.context.RequiredChecks {
		if done := claimed[check] && covered[check]; !done && !mentions(admitted, check) {
			v.reject(Issue{Code: "required_check_not_covered_or_surfaced", Check: check, Message: fmt.Sprintf("the check %q is neither covered nor named as missing", check)})
		}
	}
	if strings.TrimSpace(strings.Join(f.limitations, "")) == "" {
		v.warn(Issue{Code: "missing_limitations", Message: "the answer states no limitation"})
	}
	if fold(strings.TrimSpace(f.coverageLevel)) == "low" {
		v.warn(Issue{Code: "low_coverage", Message: "the provider rates its own coverage as low"})
	}
	if len(v.rejections) == 0 && strings.TrimSpace(f.proposal) == "" {
		v.warn(Issue{Code: "missing_proposal", Message: `the answer has no "proposal"`})
	}
}
