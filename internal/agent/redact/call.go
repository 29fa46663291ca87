package redact

import (
	"bytes"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/dsmlog/dsm/internal/agent/redact/toolcall"
	"github.com/dsmlog/dsm/internal/base/text"
)

const (
	// maxFiles bounds how many files are read for one call, and maxFile how much of each.
	maxFiles = 16
	maxFile  = 1 << 20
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
	t := touch{Redactor: r.learner(&found), globs: r.files, dir: dir, isRemote: r.isRemote}
	t.find(args, 0)
	t.follow(toolcall.Read(args))
	if !t.isRemote && (dir != r.learnt || t.dir != r.learnt) {
		t.project(dir, t.dir)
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
	globs        []string
	dir          string
	read, places int
	withheld     bool
	// isRemote means that no name is a path on this machine.
	isRemote bool
}

func (t *touch) follow(c toolcall.Call) {
	if c.Dir != "" {
		t.dir = t.locate(c.Dir)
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
			t.dir = t.locate(string(word))
		} else if len(word) > 0 && len(word) < 1024 && (holdsSecrets(string(word)) || t.isWithheld(string(word))) && !seen[t.dir+string(word)] {
			seen[t.dir+string(word)] = true
			t.file(string(word), nil)
			if t.isWithheld(string(word)) && len(seen) <= maxFiles {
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
	isWithheld, isSecret := t.isWithheld(name), holdsSecrets(name)
	if !isWithheld && !isSecret && len(changes) == 0 {
		return
	}
	content := t.content(name)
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
		if isSecret && !isPublic(name) {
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
	if only := bytes.TrimSpace(content); all(only, func(c byte) bool { return c > ' ' }) && !contains(bytes.TrimRight(only, "="), "=") && !isPublic(name) {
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

// locate returns the path of a name, or "" if it cannot be known.
func (t *touch) locate(name string) string {
	if t.isRemote {
		return ""
	}
	for _, prefix := range [...]string{"~/", "$HOME/", "${HOME}/"} {
		if rest, found := strings.CutPrefix(name, prefix); found {
			home, _ := os.UserHomeDir()
			return within(home, rest)
		}
	}
	if filepath.IsAbs(name) {
		return name
	}
	return within(t.dir, name)
}

func within(dir, name string) string {
	if dir == "" {
		return ""
	}
	return filepath.Join(dir, name)
}

// content returns the start of a regular file, or of those that a glob matches.
func (t *touch) content(name string) (content []byte) {
	located := t.locate(name)
	if located == "" || isRemote(located) {
		return nil
	}
	paths := []string{located}
	if strings.Contains(filepath.Base(located), "*") && !strings.ContainsAny(filepath.Dir(located), "*?[") {
		paths, _ = filepath.Glob(located)
	}
	for i, path := range paths {
		if i > 0 {
			content = append(content, '\n')
		}
		if t.read < maxFiles {
			if data := readRegular(path, maxFile); data != nil {
				content, t.read = append(content, data...), t.read+1
			}
		}
	}
	return content
}

// isRemote knows a path that starts with two separators, which names another machine on Windows.
func isRemote(path string) bool { return strings.HasPrefix(filepath.ToSlash(path), "//") }

// readRegular never opens what it knows to be a pipe or a device, and never waits for
// one that takes the file's place meanwhile. A file of the kernel's has no size.
func readRegular(path string, limit int) []byte {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() || info.Size() == 0 {
		return nil
	}
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	defer func() { _ = file.Close() }()
	if opened, err := file.Stat(); err != nil || !os.SameFile(info, opened) {
		return nil
	}
	data := make([]byte, min(info.Size(), int64(limit)))
	n, _ := io.ReadFull(file, data)
	return data[:n]
}

const (
	secretFiles text.WordList = " .envrc .netrc _netrc .pgpass .npmrc .yarnrc.yml .pypirc .my.cnf .git-credentials .dockercfg .s3cfg " +
		".boto .htpasswd .dev.vars kubeconfig auth.json wp-config.php "
	secretExtensions text.WordList = " .env .pem .key .ppk .p8 .tfvars .secret .token "
	// sourceExtensions tell token.go from token.txt.
	sourceExtensions text.WordList = " .go .py .js .jsx .ts .tsx .rs .rb .c .h .java .php .md .html .mjs .cjs .cc .cpp .hpp .cs .kt " +
		".swift .scala .dart .ex .lua .vue .svelte .css .scss .sql .proto .rst "
)

// holdsSecrets reports whether files with such a name are made to hold secrets.
func holdsSecrets(name string) bool {
	name = filepath.ToSlash(name)
	base, extension := path.Base(name), path.Ext(name)
	switch {
	case sourceExtensions.Has([]byte(extension)) && base != "wp-config.php":
		return false
	case strings.HasPrefix(base, ".env"), strings.HasPrefix(base, "id_"), secretFiles.Has([]byte(base)), secretExtensions.Has([]byte(extension)):
		return true
	}
	for _, part := range [...]string{".kube/config", ".docker/config.json", "gh/hosts.yml", "/secrets/", ".ssh/"} {
		if strings.Contains(name, part) {
			return true
		}
	}
	return Redactor{}.kindOf([]byte(base)) != plainName || extension != "" && Redactor{}.kindOf([]byte(strings.TrimSuffix(base, extension))) != plainName
}

func isPublic(name string) bool { return strings.HasSuffix(name, ".pub") }

// isWithheld reports whether one of the user's globs matches a run of the parts of a
// file's path: its name, a folder above it, or several of them.
func (t *touch) isWithheld(name string) bool {
	if len(t.globs) == 0 {
		return false
	}
	if located := t.locate(name); located != "" && (strings.ContainsAny(name, `./\`) || exists(located)) {
		name = located
	}
	parts := strings.Split(filepath.ToSlash(name), "/")
	for _, glob := range t.globs {
		glob = strings.TrimPrefix(path.Clean(filepath.ToSlash(glob)), "**/")
		for n, i := strings.Count(glob, "/")+1, 0; i+n <= len(parts); i++ {
			if matches, _ := path.Match(glob, strings.Join(parts[i:i+n], "/")); matches {
				return true
			}
		}
	}
	return false
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
