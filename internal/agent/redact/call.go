package redact

import (
	"bytes"
	"slices"

	"github.com/dsmlog/dsm/internal/agent/redact/files"
	"github.com/dsmlog/dsm/internal/agent/redact/toolcall"
)

const (
	// maxSecretFile bounds what is searched of a file that has a secret-holding name.
	maxSecretFile = 64 << 10
	// surroundings is how much is searched on each side of an edit, and keySurroundings
	// of one that may be inside a private key.
	surroundings    = 512
	keySurroundings = 3500
	// maxPlaces bounds how many places of a call's edits are looked at. A long edit counts as several.
	maxPlaces = 32
)

// ForCall returns the redactor for a tool call's arguments and its result. It knows the
// secrets of the arguments, of the files that the call is about to touch, and of the
// project's .env files: an edit holds bare values, and a command may take or print one.
// It may be called before the call runs and after. A relative path starts at dir; if
// that is "", it is not read.
func (r Redactor) ForCall(dir string, args []byte) Redactor {
	if r.off {
		return r
	}
	var found findings
	t := touch{Redactor: r.learner(&found), finder: files.Finder{Dir: dir, Globs: r.files, Remote: r.isRemote}}
	t.find(args, 0)
	t.follow(toolcall.Read(args))
	if !r.isRemote && (dir != r.learnt || t.finder.Dir != r.learnt) {
		t.project(dir, t.finder.Dir)
	}
	r.withholds = r.withholds || t.withheld
	return r.knowing(found.values)
}

// ForProject returns a redactor for many calls in one folder, which reads the project's .env files once.
func (r Redactor) ForProject(dir string) Redactor {
	r = r.ForCall(dir, nil)
	r.learnt = dir
	return r
}

// touch learns from the files of one call.
type touch struct {
	Redactor
	finder   files.Finder
	places   int
	withheld bool
}

func (t *touch) follow(c toolcall.Call) {
	if c.Dir != "" {
		t.finder.Dir = t.finder.Locate(c.Dir)
	}
	for _, name := range c.Files {
		t.file(name, c.Changes)
	}
	for _, script := range c.Scripts {
		if !contains(script, "*** Begin Patch") {
			t.script(script)
			continue
		}
		for _, p := range toolcall.ReadPatch(script) {
			t.file(p.File, p.Changes)
		}
	}
}

// script learns from the files that a command names.
func (t *touch) script(script []byte) {
	inPath := func(c byte) bool { return c > ' ' && !oneOf(c, "\"'`;&|<>()=@,") }
	var previous []byte
	seen := map[string]bool{}
	for start := 0; start < min(len(script), toolcall.MaxScript); start++ {
		end := span(script, start, inPath)
		if word := script[start:end]; string(previous) == "cd" && len(word) > 0 {
			t.finder.Dir = t.finder.Locate(string(word))
		} else if len(word) > 0 && len(word) < 1024 && (holdsSecrets(string(word)) || t.finder.IsWithheld(string(word))) && !seen[t.finder.Dir+string(word)] {
			seen[t.finder.Dir+string(word)] = true
			t.file(string(word), nil)
			if t.finder.IsWithheld(string(word)) && len(seen) <= files.MaxRead {
				t.addLines(hereDocument(script, start))
			}
		}
		if end > start {
			previous = script[start:end]
		}
		start = end
	}
}

// hereDocument returns the lines that cat or tee is given in the line around script[at].
func hereDocument(script []byte, at int) []byte {
	end := span(script, at, inLine)
	line := script[bytes.LastIndexByte(script[:at], '\n')+1 : end]
	_, rest, found := bytes.Cut(line, []byte("<<"))
	if !found || !contains(line, "cat ") && !contains(line, "tee ") {
		return nil
	}
	rest = bytes.TrimLeft(rest, `-'" \`)
	body, _, _ := bytes.Cut(script[end:], append([]byte("\n"), rest[:span(rest, 0, isNameByte)]...))
	return body
}

// file learns from a file that a call reads, or makes changes to.
func (t *touch) file(name string, changes []toolcall.Change) {
	isWithheld, isSecret := t.finder.IsWithheld(name), holdsSecrets(name)
	if !isWithheld && !isSecret && len(changes) == 0 {
		return
	}
	content := t.finder.Content(name)
	if isWithheld {
		t.withheld = true
		for _, c := range changes {
			t.addLines(c.Old)
			t.addLines(c.New)
		}
		t.addLines(content)
	}
	if isSecret {
		t.find(content[:min(len(content), maxSecretFile)], 1)
		t.noteIfBare(name, content)
	}
	for _, c := range changes {
		if !t.change(content, c.Old, c.New) {
			t.change(content, c.New, c.Old) // it has been made
		}
		if isSecret && !files.IsPublic(name) {
			atLeast := word
			if holds(content, c.Old) || holds(content, c.New) {
				atLeast = random // of the rest, the file has said what it is
			}
			t.bareValues(c.Old, atLeast)
			t.bareValues(c.New, atLeast)
		}
	}
}

// noteIfBare learns a file that is nothing but its secret.
func (r Redactor) noteIfBare(name string, content []byte) {
	if only := bytes.TrimSpace(content); all(only, func(c byte) bool { return c > ' ' }) && !contains(bytes.TrimRight(only, "="), "=") && !files.IsPublic(name) {
		r.note(only)
	}
}

func holds(content, text []byte) bool { return len(text) > 0 && bytes.Contains(content, text) }

// bareValues learns the lines of an edit that are a value with no name. The edit may
// have failed, so its file need not hold them.
func (t *touch) bareValues(text []byte, atLeast look) {
	if contains(text, dashes) { // a PEM block says itself whether it is secret
		return
	}
	for line := range bytes.Lines(text) {
		value := bytes.Trim(bytes.TrimLeft(line, " \t="), " \t\r\n\"'")
		isName := isVariable(value) && contains(value, "_") || endsWith(value, ":") || endsWith(value, "=") && isVariable(value[:len(value)-1])
		switch {
		case isName || bytes.ContainsAny(bytes.TrimRight(value, "="), "= \t\"") || startsWith(value, "#") || isCode(value) || lookOf(value) < atLeast:
		case len(value) < 6:
			t.found.add(value, alone)
		default:
			t.found.add(value, asWord)
		}
	}
}

// change learns what is secret around the places where content has one text, with that
// text and with another in its place. It reports whether there is such a place.
func (t *touch) change(content, present, absent []byte) (found bool) {
	reach := surroundings
	if nextKeyLine(present, 0).size() > 0 {
		reach = keySurroundings
	}
	for at := 0; len(present) > 0 && t.places < maxPlaces; t.places += 1 + (len(present)+len(absent))/keySurroundings {
		n := bytes.Index(content[at:], present)
		if n < 0 {
			break
		}
		start, end := at+n, at+n+len(present)
		before, after := content[max(0, start-reach):start], content[end:min(len(content), end+reach)]
		t.between(before, present, after)
		t.between(before, absent, after)
		// Once an edit has added to a text, the file holds both.
		at, found = end, !bytes.Contains(absent, present)
	}
	return found
}

// between learns the secrets of a text that has a middle, and the parts of them in that middle.
func (t *touch) between(before, middle, after []byte) {
	text := slices.Concat(before, middle, after)
	for _, e := range merge(t.privateKeys(t.inText(text, 1), text)) {
		start, end := max(e.start, len(before)), min(e.end, len(before)+len(middle))
		if start < end {
			t.note(text[start:end])
			t.found.add(text[start:end], alone)
		}
	}
}

func (t *touch) addLines(text []byte) {
	for line := range bytes.Lines(text) {
		if line = bytes.TrimSpace(line); len(line) >= 12 {
			t.found.add(line, asWord)
		} else {
			t.found.add(line, alone)
		}
	}
}

func holdsSecrets(path string) bool {
	return files.HoldsSecrets(path, func(name string) bool { return Redactor{}.kindOf([]byte(name)) != plainName })
}
