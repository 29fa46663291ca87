package redact

import (
	"bytes"

	"github.com/dsmlog/dsm/internal/base/text"
)

const (
	// setterVerbs come before the name and the value of a setting.
	setterVerbs text.WordList = " set config setenv setx "
	// setterTopics come before a "set" that is a command's, and not a sentence's.
	setterTopics text.WordList = " config configure conf configuration settings env environment secret secrets user-secrets " +
		"variable variables var vars npm pnpm yarn dotenv dotenvx "
	// maxSetterWords bounds the words that are read after the verb.
	maxSetterWords = 8
)

// settingAmong returns which of the words after a verb is the value of a secret setting,
// as in "aws configure set NAME VALUE" and "git config --global NAME VALUE", or -1.
func (r Redactor) settingAmong(topic, verb []byte, words [][]byte) int {
	for i, afterFlag := 0, false; i+1 < len(words); i++ {
		name, value := words[i], words[i+1]
		isFlag := startsWith(name, "-")
		switch {
		case !isFlag && r.isSecretSetting(name):
			isCommand := len(verb) > len("set") && !is(verb, "config") || // setenv, setx
				is(verb, "config") && bytes.ContainsAny(name, ".:") ||
				is(verb, "set") && (setterTopics.Has(topic) || afterFlag && isVariable(name)) // fish: set -x
			if isCommand && !startsWith(value, "-") && !afterFlags.Has(value) && lookOf(value) >= word {
				return i + 1
			}
			return -1
		case !isFlag && !afterFlag:
			return -1
		}
		afterFlag = isFlag
	}
	return -1
}

func (r Redactor) isSecretSetting(name []byte) bool {
	if bytes.ContainsAny(name, "= ") || is(name, "user.signingkey") { // git's names a public key
		return false
	}
	section, _, _ := bytes.Cut(name, []byte(".")) // pypi-token.pypi, github-oauth.github.com
	return r.kindOf(name) != plainName || endsWith(section, "-token") || endsWith(section, "-oauth")
}

// endsAsSetter is quicker than a look at the whole verb.
func endsAsSetter(text []byte) bool {
	return endsWith(text, "set") || endsWith(text, "fig") || endsWith(text, "env") || endsWith(text, "tx") || endsWith(text, "SET")
}

// setting finds the value of a secret setting, if its verb ends at text[at].
func (s *scanner) setting(at int) {
	text := s.text
	start := spanBack(text, at, isAlnum)
	verb := text[start:at]
	if !setterVerbs.Has(verb) {
		return
	}
	if byteAt(text, start-1) == ':' { // env:set
		start--
	}
	topic, _ := wordBefore(text, start)
	// The words are read apart from the search, which goes on after the verb.
	ahead := scanner{Redactor: s.Redactor, text: text[at:min(len(text), at+maxKnown)]}
	words, starts := make([][]byte, 0, maxSetterWords), make([]int, 0, maxSetterWords)
	for i := 0; len(words) < maxSetterWords && isBlank(byteAt(ahead.text, i)); {
		if i = span(ahead.text, i, isBlank); startsWith(ahead.text[i:], "\\\n") {
			i = span(ahead.text, i+1, isSpace)
		}
		from, end := ahead.argumentAt(i)
		if from == end {
			break
		}
		words, starts = append(words, ahead.text[from:end]), append(starts, at+from)
		if from > i {
			end = span(ahead.text, end, func(c byte) bool { return c == '\\' }) + 1
		}
		i = end
	}
	if n := s.settingAmong(topic, verb, words); n >= 0 {
		s.hideAround(starts[n]+len(words[n])-len(withoutScheme(words[n])), starts[n]+len(words[n]))
	}
}

// setting hides the value of a secret setting among the words of a command.
func (w *walker) setting(command []item) {
	for i := 1; i+2 < len(command); i++ {
		topic, verb := command[i-1].text, command[i].text
		if before, after, found := bytes.Cut(verb, []byte(":")); found {
			topic, verb = before, after
		}
		if !setterVerbs.Has(verb) {
			continue
		}
		var words [][]byte
		for _, it := range command[i+1:] {
			words = append(words, it.text)
		}
		if n := w.settingAmong(topic, verb, words); n >= 0 {
			w.offer(command[i+1+n], place{kind: keyName, atLeast: word})
			return
		}
	}
}
