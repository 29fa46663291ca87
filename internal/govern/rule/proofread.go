package rule

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/tailscale/hujson"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/shape"
)

// proofreader refuses what would load and not do what its author meant. It leaves
// values of the wrong type to the decoder.
type proofreader struct{ text []byte }

func (p proofreader) refuse(at hujson.Value, format string, args ...any) error {
	return fault.Invalid("line %d: %s", 1+bytes.Count(p.text[:at.StartOffset], []byte("\n")), fmt.Sprintf(format, args...))
}

// members checks an object's names against those that are known, if any are, and visits each value.
func (p proofreader) members(v hujson.Value, known string, visit func(name string, v hujson.Value) error) error {
	object, isObject := v.Value.(*hujson.Object)
	if !isObject {
		return nil
	}
	for _, m := range object.Members {
		name, _ := stringOf(m.Name)
		if names := strings.Fields(known); known != "" && !slices.Contains(names, name) {
			return p.refuse(m.Name, "unknown name %.80q%s", name, suggest(name, names))
		} else if err := visit(name, m.Value); err != nil {
			return err
		}
	}
	return nil
}

func stringOf(v hujson.Value) (string, bool) {
	literal, isLiteral := v.Value.(hujson.Literal)
	if !isLiteral || literal.Kind() != '"' {
		return "", false
	}
	return literal.String(), true
}

// elements returns those of a list, or else the value itself.
func elements(v hujson.Value) []hujson.Value {
	if list, isList := v.Value.(*hujson.Array); isList {
		return list.Elements
	}
	return []hujson.Value{v}
}

// each refuses the first string with which mistake finds fault.
func (p proofreader) each(v hujson.Value, mistake func(string) string) error {
	for _, element := range elements(v) {
		if text, isText := stringOf(element); isText && mistake(text) != "" {
			return p.refuse(element, "%.80q %s", text, mistake(text))
		}
	}
	return nil
}

func (p proofreader) policy(root hujson.Value) error {
	const keys = "agents allowed_types allowed_actions forbidden_actions approval_required rules min_trust_score trust_baseline " +
		"cross_ai rate_limit allowed_sources max_actions_per_session allowed_shards"
	return p.members(root, keys, func(key string, v hujson.Value) error {
		switch key {
		case "allowed_actions", "forbidden_actions", "approval_required":
			return p.each(v, nameMistake)
		case "allowed_types":
			return p.each(v, typeMistake)
		case "rate_limit":
			return p.members(v, "calls seconds", func(string, hujson.Value) error { return nil })
		case "min_trust_score", "trust_baseline":
			if v.Value.Kind() == 'n' { // which decodes as 0
				return p.refuse(v, "%q must be a number: leave it out for the default", key)
			}
		case "rules":
			if v.Value.Kind() != '[' {
				return p.refuse(v, `"rules" must be a list, unless the file is Daryl's and names its "engine"`)
			}
			for _, rule := range elements(v) {
				if err := p.rule(rule); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

func (p proofreader) rule(rule hujson.Value) error {
	var hasEffect, hasCondition bool
	err := p.members(rule, "effect action command writes args reason", func(key string, v hujson.Value) error {
		hasEffect, hasCondition = hasEffect || key == "effect", hasCondition || key != "effect" && key != "reason"
		switch key {
		case "effect":
			return p.each(v, effectMistake)
		case "action":
			return cmp.Or(p.decodes(v, key, new(Patterns)), p.each(v, nameMistake))
		case "command":
			return cmp.Or(p.decodes(v, key, new(Patterns)), p.each(v, commandMistake))
		case "writes":
			return cmp.Or(p.decodes(v, key, new(Patterns)), p.each(v, pathMistake))
		case "args":
			if object, _ := v.Value.(*hujson.Object); object == nil || len(object.Members) == 0 {
				return p.refuse(v, `"args" must be an object that names an argument`)
			}
			return p.members(v, "", func(name string, v hujson.Value) error {
				return cmp.Or(p.members(v, "above below", func(string, hujson.Value) error { return nil }),
					p.decodes(v, name, new(Condition)), p.each(v, pathMistake))
			})
		}
		return nil
	})
	if err == nil && (!hasEffect || !hasCondition) {
		return p.refuse(rule, `a rule is an object with an "effect", and one or more of "command", "writes", "action" and "args"`)
	}
	return err
}

func (p proofreader) decodes(v hujson.Value, key string, into json.Unmarshaler) error {
	if len(elements(v)) == 0 {
		return p.refuse(v, "%.80q is an empty list, which nothing matches", key)
	} else if err := into.UnmarshalJSON(p.text[v.StartOffset:v.EndOffset]); err != nil {
		return p.refuse(v, "%.80q: %v", key, err)
	}
	return nil
}

func effectMistake(effect string) string {
	switch effect {
	case Deny, Ask:
		return ""
	case "allow", "permit":
		return `is no effect: what no rule stops is allowed, so write "deny" or "ask"`
	case "block", "forbid", "reject", "refuse":
		effect = Deny
	case "hold", "approve", "confirm", "prompt":
		effect = Ask
	}
	return "is no effect" + suggest(effect, []string{Deny, Ask})
}

func typeMistake(name string) string {
	if name != shape.TypeIntent && !strings.Contains(name, "*") && distance(strings.ToLower(name), shape.TypeIntent) <= 1 {
		return fmt.Sprintf("is not the type of a call: did you mean %q?", shape.TypeIntent)
	}
	return ""
}

// patternMistake knows the notations that people bring from elsewhere.
func patternMistake(pattern string) string {
	if strings.ContainsFunc(pattern, func(r rune) bool { return !unicode.IsGraphic(r) && !unicode.IsSpace(r) && r != '\u200d' }) {
		return "has a character that cannot be seen: type it again"
	}
	if strings.HasPrefix(pattern, "^") || strings.HasSuffix(pattern, "$") || strings.Contains(pattern, `\s`) && strings.ContainsAny(pattern, "+") ||
		strings.Contains(pattern, `\.`) || strings.HasPrefix(pattern, ".*") && len(pattern) > 2 {
		plain := strings.NewReplacer(".*", "*", ".+", "*", `\.`, ".", `\s+`, " ", `\s`, " ").Replace(strings.Trim(pattern, "^$"))
		return fmt.Sprintf("looks like a regular expression, and only * is special: did you mean %.80q?", plain)
	} else if open := strings.Index(pattern, "{"); open >= 0 && strings.Contains(pattern[open:], ",") && strings.HasSuffix(pattern, "}") && !strings.Contains(pattern, `"`) {
		return "has braces, and only * is special: give each alternative in a list"
	}
	return ""
}

// pathMistake refuses ~, since an agent gives its edit tools the home folder in full.
func pathMistake(pattern string) string {
	for _, home := range []string{"~/", "$HOME/", "${HOME}/"} {
		if rest, found := strings.CutPrefix(pattern, home); found {
			return fmt.Sprintf("would miss a path that is given in full: did you mean %.80q?", "*/"+rest)
		}
	}
	return patternMistake(pattern)
}

// foreignRule returns our spelling of a rule such as Bash(rm:*), or "".
func foreignRule(pattern string) string {
	tool, inner, opens := strings.Cut(pattern, "(")
	inner, closes := strings.CutSuffix(inner, ")")
	switch {
	case !opens || !closes || tool == "" || strings.Contains(tool, " "):
		return ""
	case IsShell(tool):
		return fmt.Sprintf(`{"effect": "deny", "command": %.80q}`, strings.TrimRight(inner, " :*"))
	}
	return fmt.Sprintf(`{"effect": "deny", "action": %.80q, "args": {"file_path": %.80q}}`, tool, inner)
}

func nameMistake(name string) string {
	const programs = "git rm mv cp dd sudo curl wget ssh scp npm npx pip docker kubectl terraform aws gh chmod chown kill bash sh python node dsm"
	words := strings.Fields(name)
	switch {
	case foreignRule(name) != "":
		return `is another tool's rule, and no action's name: in "rules", write ` + foreignRule(name)
	case len(words) > 1 && (slices.Contains(strings.Fields(programs), words[0]) || len(words[1]) > 1 && words[1][0] == '-'):
		return fmt.Sprintf(`looks like a command line, and no action's name: in "rules", write {"effect": "deny", "command": %.80q}`, strings.TrimSuffix(name, " *"))
	case strings.Contains(name, "|"):
		return "has |, and only * is special: give each alternative in a list"
	}
	return patternMistake(name)
}

func commandMistake(pattern string) string {
	words := strings.Fields(pattern)
	switch {
	case len(words) == 0 || pattern != strings.TrimSpace(pattern):
		return "is empty, or starts or ends with white space"
	case foreignRule(pattern) != "":
		return "is another tool's rule: write " + foreignRule(pattern)
	case strings.HasSuffix(pattern, ":*") && !strings.HasSuffix(pattern, " :*") && !strings.Contains(pattern, "*:"):
		return fmt.Sprintf("is another tool's rule: did you mean %.80q?", strings.TrimSuffix(pattern, ":*"))
	case strings.ContainsAny(pattern, "|;&<>`"):
		return `is more than one command: a pattern is a program and its arguments, and "writes" is for where output goes`
	case strings.ContainsAny(pattern, `"'`):
		return "has quotes, which the shell takes off an argument: write * for a space inside one"
	case strings.Contains(pattern, "$HOME"):
		return "has a variable: write ~ for the home folder"
	case strings.HasPrefix(pattern, "-"):
		return "must start with the program, or with * for any"
	case slices.ContainsFunc(words, func(word string) bool { return strings.HasSuffix(word, ".*") && strings.HasPrefix(word, "-") }),
		strings.Contains(pattern, ".*-"), len(words) > 1 && takesSubcommand(words[0]) && strings.Contains(words[1], ".*"):
		return patternMistake("^" + strings.NewReplacer(" .*-", " -", ".*-", " -").Replace(pattern))
	}
	return patternMistake(pattern)
}

// suggest returns the end of a message about a word that is none of the known ones.
func suggest(word string, known []string) string {
	if near := Nearest(word, known); near != "" {
		return fmt.Sprintf(": did you mean %q?", near)
	}
	return ": want one of " + strings.Join(known, ", ")
}

// Nearest returns the known word of which a word may be a misspelling, or "".
func Nearest(word string, known []string) (nearest string) {
	word = strings.ToLower(word)
	least := 2 + len(word)/4
	for _, candidate := range known {
		if d := distance(word, strings.ToLower(candidate)); d < least {
			nearest, least = candidate, d
		}
	}
	return nearest
}

// distance counts the letters to add, drop, change or swap.
func distance(a, b string) int {
	var before, last, row []int
	for i := 0; i <= len(a); i++ {
		before, last, row = last, row, make([]int, len(b)+1)
		for j := range row {
			switch {
			case i == 0 || j == 0:
				row[j] = i + j
			case a[i-1] == b[j-1]:
				row[j] = last[j-1]
			case i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1]:
				row[j] = 1 + min(before[j-2], last[j], row[j-1])
			default:
				row[j] = 1 + min(last[j-1], last[j], row[j-1])
			}
		}
	}
	return row[len(b)]
}
