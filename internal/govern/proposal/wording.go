package proposal

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// fold lowers the case and drops invisible characters, which could split a word.
func fold(text string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case unicode.Is(unicode.Cf, r):
			return -1
		case r == '’':
			return '\''
		}
		return unicode.ToLower(r)
	}, text)
}

func inWord(r rune) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) }

// mentions reports whether folded text holds a name, and not as part of a longer one.
func mentions(text, name string) bool { return findName(text, fold(name), 0) >= 0 }

// findName returns where a name next stands on its own, or -1. Scripts that put
// no space between words have no such boundary.
func findName(text, name string, from int) int {
	joins := func(r rune) bool {
		return r == '_' || r == '-' || inWord(r) && !unicode.In(r, unicode.Han, unicode.Hiragana, unicode.Katakana, unicode.Thai)
	}
	for name != "" {
		at := strings.Index(text[from:], name) + from
		if at < from {
			break
		}
		before, _ := utf8.DecodeLastRuneInString(text[:at])
		after, _ := utf8.DecodeRuneInString(text[at+len(name):])
		if !joins(before) && !joins(after) {
			return at
		}
		from = at + 1
	}
	return -1
}

// maskName puts a word that says nothing in the place of each mention of a name.
func maskName(text, name string) string {
	var masked strings.Builder
	name, from := fold(name), 0
	for at := findName(text, name, 0); at >= 0; at = findName(text, name, from) {
		masked.WriteString(text[from:at] + "x")
		from = at + len(name)
	}
	return masked.String() + text[from:]
}

// squeeze keeps only letters and digits, folded.
func squeeze(text string) string {
	return strings.Join(strings.FieldsFunc(fold(text), func(r rune) bool { return !inWord(r) }), "")
}

// saysNothing reports whether text is blank, or a word that only fills a field.
func saysNothing(text string) bool {
	words := squeeze(text)
	return words == "" || oneOf(words, "na no none null false tbd todo unknown skipped notdone notchecked")
}

// stance is how a text stands to a phrase. Of several, the greatest counts.
type stance int

const (
	unsaid stance = iota // absent or denied
	unclear
	asserted
)

// wording is folded text in two readings, since a line's end may or may not end a clause.
type wording struct{ flowed, byLine [][]string }

func newWording(text string) wording {
	text = strings.ReplaceAll(text, " - ", ",")
	return wording{clauses(text), clauses(strings.ReplaceAll(text, "\n", ","))}
}

func (w wording) stance(phrase string) stance {
	return max(stanceIn(w.flowed, phrase), min(stanceIn(w.byLine, phrase), unclear))
}

// clauses splits folded text into runs of words that a negation can reach across.
func clauses(text string) (all [][]string) {
	for clause := range strings.FieldsFuncSeq(text, func(r rune) bool { return strings.ContainsRune(".,;:!?()—–", r) }) {
		words := strings.FieldsFunc(clause, func(r rune) bool { return !inWord(r) && r != '\'' })
		for i := range words {
			words[i] = strings.Trim(words[i], "'")
		}
		all = append(all, words)
	}
	return all
}

func stanceIn(clauses [][]string, phrase string) (most stance) {
	const reach = 12 // words back to a negation
	want := strings.Fields(phrase)
	for _, words := range clauses {
		for i := 0; i+len(want) <= len(words) && most < asserted; i++ {
			if slices.Equal(words[i:i+len(want)], want) {
				most = max(most, stanceAfter(words[max(i-reach, 0):i]))
			}
		}
	}
	return most
}

func oneOf(word, list string) bool { return slices.Contains(strings.Fields(list), word) }

func isNegation(word string) bool {
	return strings.HasSuffix(word, "n't") || oneOf(word, "not no never cannot non nothing none neither nor without")
}

// stanceAfter judges a phrase by the words before it in its clause. A negation
// denies it only across words that change nothing. Across others a person must
// judge, unless one of them ends its force, as in "not only guaranteed".
func stanceAfter(before []string) stance {
	const (
		neutral = "a an the be been being is are was were can will has have as to yet ever always fully necessarily " +
			"considered taken treated mean claim claimed that this it here by in any means way 100 percent entirely completely absolutely"
		maxSubject = 3
	)
	at := len(before) - 1
	for at >= 0 && !isNegation(before[at]) {
		at--
	}
	between := before[at+1:]
	end := len(between)
	for end > 0 {
		if end > 1 && between[end-1] == "or" { // "not tested or guaranteed"
			end--
		} else if !oneOf(between[end-1], neutral) {
			break
		}
		end--
	}
	switch {
	case at < 0 || slices.ContainsFunc(between, func(word string) bool {
		return oneOf(word, "only just doubt question worries risk problem and but so because")
	}):
		return asserted
	case end == 0:
		return unsaid
	case at == 0 && end < len(between) && end <= maxSubject && oneOf(before[0], "no none neither"): // "No outcome is guaranteed"
		return unsaid
	}
	return unclear
}
