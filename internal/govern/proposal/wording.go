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

// mentions reports whether folded text holds a name, and not as part of a longer
// one. Scripts that put no space between words have no such boundary.
func mentions(text, name string) bool {
	joins := func(r rune) bool {
		return r == '_' || r == '-' || inWord(r) && !unicode.In(r, unicode.Han, unicode.Hiragana, unicode.Katakana, unicode.Thai)
	}
	name = fold(name)
	for from := 0; name != ""; {
		at := strings.Index(text[from:], name) + from
		if at < from {
			break
		}
		before, _ := utf8.DecodeLastRuneInString(text[:at])
		after, _ := utf8.DecodeRuneInString(text[at+len(name):])
		if !joins(before) && !joins(after) {
			return true
		}
		from = at + 1
	}
	return false
}

// clauses splits folded text into runs of words that a negation can reach across.
func clauses(text string) (all [][]string) {
	for clause := range strings.FieldsFuncSeq(text, func(r rune) bool { return strings.ContainsRune(".,;:!?()—", r) }) {
		words := strings.FieldsFunc(clause, func(r rune) bool { return !inWord(r) && r != '\'' })
		for i := range words {
			words[i] = strings.Trim(words[i], "'")
		}
		all = append(all, words)
	}
	return all
}

// asserts reports whether a phrase stands anywhere without being negated.
func asserts(clauses [][]string, phrase string) bool {
	want := strings.Fields(phrase)
	for _, words := range clauses {
		for i := 0; i+len(want) <= len(words); i++ {
			if slices.Equal(words[i:i+len(want)], want) && !negates(words[:i]) {
				return true
			}
		}
	}
	return false
}

func oneOf(word, list string) bool { return slices.Contains(strings.Fields(list), word) }

// negates reports whether the words before a phrase deny it. It looks back only
// over words that change nothing, so "not only guaranteed" and "no doubt it is
// guaranteed" still promise. In doubt, the phrase counts.
func negates(before []string) bool {
	const (
		neutral = "a an the be been being is are was were can will has have as to yet ever always fully necessarily " +
			"considered taken treated mean claim claimed that this it here"
		maxSubject = 3
	)
	end := len(before)
	for end > 0 && oneOf(before[end-1], neutral) {
		end--
	}
	if end == 0 {
		return false
	}
	if last := before[end-1]; strings.HasSuffix(last, "n't") || oneOf(last, "not no never cannot non nothing none neither nor without") {
		return true
	}
	// "No outcome is guaranteed": the clause's short subject is negated.
	return end < len(before) && end <= 1+maxSubject && oneOf(before[0], "no none neither") &&
		!slices.ContainsFunc(before, func(word string) bool { return oneOf(word, "doubt question worries risk problem and but so") })
}
