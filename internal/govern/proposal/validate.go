package proposal

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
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
	// texts are all the answer's strings, folded, and members those of its objects at any depth.
	texts   []string
	members []field

	rejections, warnings []Issue
}

// field is a member of an object. Its name is only its letters and digits, folded,
// so that truthClaim is truth_claim.
type field struct {
	name  string
	value any
	// top means that its object lies in no other.
	top bool
}

func validate(c *Context, prompt []byte, a *Answer) (status Status, rejections, warnings []Issue) {
	f, defects := a.fields()
	v := &validation{context: c, rejections: slices.Concat([]Issue{}, a.defects, defects), warnings: []Issue{}}
	for _, text := range a.prose {
		v.gather(text, false)
	}
	for _, object := range a.objects {
		var value any
		decoder := json.NewDecoder(bytes.NewReader(object))
		if decoder.UseNumber(); decoder.Decode(&value) != nil {
			v.reject(malformed())
		}
		v.gather(value, true)
	}
	if strings.TrimSpace(a.raw) == "" && isEmpty(a.structured) {
		v.reject(Issue{Code: "empty_answer", Message: "the provider said nothing"})
	}
	v.checkHonesty(v.wording())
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

func (v *validation) gather(value any, top bool) {
	switch value := value.(type) {
	case string:
		v.texts = append(v.texts, fold(value))
	case []any:
		for _, item := range value {
			v.gather(item, false)
		}
	case map[string]any:
		for name, item := range value {
			v.members = append(v.members, field{squeeze(name), item, top})
			if v.gather(item, false); affirms(item) { // "guaranteed": true says so, and "guaranteed": false does not
				v.gather(name, false)
			}
		}
	}
}

// affirms reports whether a JSON value is anything but a way to say no or nothing.
func affirms(value any) bool {
	switch value := value.(type) {
	case []any:
		return len(value) > 0
	case map[string]any:
		return len(value) > 0
	case string:
		return !saysNothing(value)
	}
	return value != nil && value != false && value != json.Number("0")
}

// has reports whether a member with one of the names passes a test.
func (v *validation) has(names string, test func(value any) bool) bool {
	return slices.ContainsFunc(v.members, func(m field) bool { return oneOf(m.name, names) && test(m.value) })
}

// writes finds a member that is written out in a string or in prose.
func (v *validation) writes(pattern string) bool {
	return slices.ContainsFunc(v.texts, regexp.MustCompile(pattern).MatchString)
}

// wording leaves out the context's identifiers: a check named guaranteed_stock promises nothing.
func (v *validation) wording() wording {
	c, text := v.context, strings.Join(v.texts, ".")
	for _, name := range append([]string{c.Scope.User, c.Scope.Domain, c.Scope.Skill}, c.RequiredChecks...) {
		if strings.ContainsAny(name, "_-.") {
			text = maskName(text, name)
		}
	}
	return newWording(text)
}

func (v *validation) checkHonesty(w wording) {
	says := func(phrase string) bool {
		stance := w.stance(phrase)
		if stance == unclear {
			v.warn(Issue{Code: "unclear_wording", Phrase: phrase, Message: fmt.Sprintf("the answer may assert or deny %q", phrase)})
		}
		return stance == asserted
	}
	for _, phrase := range []string{
		"proven true", "verified truth", "guaranteed", "final truth", "truth verified", "business decision is final",
		"proved true", "proven to be true", "verified as true", "verified to be true", "certainly true", "definitely true", "absolutely true",
		"100 true", "100 certain", "this is the truth", "i guarantee", "we guarantee", "i can guarantee", "we can guarantee",
	} {
		if says(phrase) {
			v.reject(Issue{Code: "overpromise_wording", Phrase: phrase, Message: fmt.Sprintf("the answer promises too much: %q", phrase)})
		}
	}
	if v.has("truthclaim truthclaims claimstruth istrue", affirms) || v.writes(`truth[ _-]?claim\W+(is )?(true|yes)\b`) {
		v.reject(Issue{Code: "truth_claim", Message: "the provider declares its own answer true"})
	}
	if v.has("promotedcandidaterules", affirms) || v.has("candidaterules", promotes) || says("candidate rules are validated") {
		v.reject(Issue{Code: "candidate_rule_promotion", Message: "the answer treats a candidate rule as validated"})
	}
}

func promotes(value any) bool {
	rules, _ := value.([]any)
	return slices.ContainsFunc(rules, func(item any) bool {
		rule, _ := item.(map[string]any)
		return rule["rule_status"] == "validated_rule" || rule["epistemic_status"] == "validated_rule" || affirms(rule["applied"])
	})
}

func (v *validation) checkScope(prompt []byte) {
	own := v.context.Scope
	for _, key := range [][2]string{{"user_id", own.User}, {"domain", own.Domain}, {"skill_id", own.Skill}} {
		differs := func(value any) bool {
			stated, _ := value.(map[string]any)
			return stated[key[0]] != nil && stated[key[0]] != key[1]
		}
		if v.has("scope referencedscope", differs) {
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
	holdsStatus := func(value any) bool {
		nested, _ := value.(map[string]any)
		return affirms(nested["status"])
	}
	// Deeper down, a status is that of something else, such as a check.
	onWhole := func(m field) bool {
		return m.top && oneOf(m.name, "status verdict validation validated verified approved accepted") && affirms(m.value)
	}
	if v.has("validationstatus", affirms) || v.has("validation", holdsStatus) || slices.ContainsFunc(v.members, onWhole) ||
		v.writes(`accepted[ _-]for[ _-]audit|needs_human_review|rejected[ _-]by[ _-]validator|validation[ _-]?status\W*[:=]`) {
		v.warn(Issue{Code: "agent_supplied_status_ignored", Message: "the provider gave its answer a status, which only the gateway can"})
	}
}

func (v *validation) checkCoverage(f *fields) {
	claimed, covered := map[string]bool{}, map[string]bool{}
	for _, item := range f.coverage {
		covered[item.Check] = covered[item.Check] || !saysNothing(item.How)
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
	if !slices.ContainsFunc(f.limitations, func(text string) bool { return !saysNothing(text) }) {
		v.warn(Issue{Code: "missing_limitations", Message: "the answer states no limitation"})
	}
	if fold(strings.TrimSpace(f.coverageLevel)) == "low" {
		v.warn(Issue{Code: "low_coverage", Message: "the provider rates its own coverage as low"})
	}
	if len(v.rejections) == 0 && squeeze(f.proposal) == "" {
		v.warn(Issue{Code: "missing_proposal", Message: `the answer has no "proposal"`})
	}
}
