package redact

import (
	"bytes"

	"github.com/dsmlog/dsm/internal/agent/redact/files"
	"github.com/dsmlog/dsm/internal/base/text"
)

// project learns from the environment files of the projects that a call runs in. An agent
// that has once read a value may use it bare in any later call.
func (t *touch) project(dirs ...string) {
	files.Environments(dirs, maxSecretFile, t.environmentFile)
}

// environmentFile learns only the secrets that can mean nothing else, since they go
// from calls that have nothing to do with the file.
func (t *touch) environmentFile(content []byte, folder string) {
	var found findings
	s := scanner{Redactor: t.learner(&found), text: content}
	s.tokens()
	s.labelled()
	for _, v := range found.values {
		value := []byte(v.text)
		if v.reach == anywhere || lookOf(value) == long && !isIdentifier(value) && !contains([]byte(folder), v.text) && !isAlsoAccount(content, value) {
			t.found.add(value, v.reach)
		}
	}
}

// isIdentifier knows app-state-v2 and shop_dev1.
func isIdentifier(value []byte) bool {
	return isJoinedWords(value) && count(value, isUpper) == 0 && count(value, isDigit) <= 2
}

// isAlsoAccount reports whether a password is also the name of its user or its database.
func isAlsoAccount(content, value []byte) bool {
	for at, tries := 0, 0; tries < maxPlaces; tries++ {
		n := bytes.Index(content[at:], value)
		if n < 0 {
			break
		}
		sign := spanBack(content, at+n, isQuote) - 1
		if at += n + len(value); byteAt(content, sign) == '=' {
			if name, _ := wordBefore(content, sign); isAccountName(name) {
				return true
			}
		}
	}
	return false
}

func isAccountName(name []byte) bool {
	const accountNames text.WordList = " user username login name db database schema host bucket "
	_, last := cutLastWord(name)
	return accountNames.Has(last)
}
