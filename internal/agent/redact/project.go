package redact

import (
	"bytes"
	"path/filepath"
	"slices"

	"github.com/dsmlog/dsm/internal/base/text"
)

// environmentFiles are where a project keeps its live secrets. They are tried by name,
// since listing a folder takes as long as the folder is large.
var environmentFiles = [...]string{
	".env", ".env.local", ".env.development", ".env.development.local", ".env.staging", ".env.production",
	".env.production.local", ".envrc", ".dev.vars",
}

// maxDepth bounds how far above a call's folder its project's root is looked for.
const maxDepth = 16

// projectFolders returns a folder and those above it, up to the root of its project.
// A folder that is in none stands alone.
func projectFolders(dir string) []string {
	if dir == "" || isRemote(dir) {
		return nil
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil
	}
	folders := []string{dir}
	for !exists(filepath.Join(dir, ".git")) && !exists(filepath.Join(dir, ".dsm")) {
		above := filepath.Dir(dir)
		if above == dir || len(folders) == maxDepth {
			return folders[:1]
		}
		dir, folders = above, append(folders, above)
	}
	return folders
}

// project learns from the environment files of the projects that a call runs in. An agent
// that has once read a value may use it bare in any later call.
func (t *touch) project(dirs ...string) {
	var seen []string
	left := maxSecretFile
	for _, dir := range slices.Compact(dirs) {
		for _, folder := range projectFolders(dir) {
			if slices.Contains(seen, folder) {
				continue
			}
			seen = append(seen, folder)
			for _, name := range environmentFiles {
				content := readRegular(filepath.Join(folder, name), left)
				t.environmentFile(content, folder)
				left -= len(content)
			}
		}
	}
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
