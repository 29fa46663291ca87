package redact

import (
	"bytes"

	"github.com/go-json-experiment/json/jsontext"
)

// The members under which the tools of coding agents and MCP servers take their arguments.
const (
	fileMembers wordList = " file_path filepath path paths absolute_path notebook_path filename file "
	dirMembers  wordList = " workdir cwd dir_path directory "
	oldMembers  wordList = " old_string old_str oldtext old_text oldstring "
	newMembers  wordList = " new_string new_str newtext new_text newstring "
	// scriptMembers hold a command or its words, or a patch.
	scriptMembers = commandNames + "argv args input patch "
	// contentMembers hold what is in a file or what a command printed, in a call or its result.
	contentMembers = oldMembers + newMembers + "content contents text file_text new_source originalfile lines diff filediff " +
		"originalcontent newcontent llmcontent returndisplay stdout stderr output aggregated_output base64 data "
)

// call is what a tool's arguments say about files.
type call struct {
	dir     string
	files   []string
	changes []change
	scripts [][]byte
}

// change replaces a text in a file.
type change struct{ old, new []byte }

// readCall takes the members that it knows from args, at any depth.
func readCall(args []byte) (c call) {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(args), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	name := []byte("input") // of a call whose arguments are one string
	var pending change
	for {
		if decoder.PeekKind() != '"' {
			if _, err := decoder.ReadToken(); err != nil {
				return c
			}
			continue
		}
		raw, err := decoder.ReadValue()
		if err != nil {
			return c
		}
		text := func() []byte {
			spelled, _ := unescape([]byte{}, raw[1:len(raw)-1], len(raw))
			return spelled
		}
		switch kind, n := decoder.StackIndex(decoder.StackDepth()); {
		case kind == '{' && n%2 == 1:
			name = text()
		case fileMembers.has(name) && len(raw) < 4096 && len(c.files) < 4*maxFiles:
			c.files = append(c.files, string(text()))
		case dirMembers.has(name):
			c.dir = string(text())
		case scriptMembers.has(name) && len(c.scripts) < 1024:
			c.scripts = append(c.scripts, text())
		case oldMembers.has(name):
			pending.old = text()
		case newMembers.has(name):
			pending.new = text()
		}
		if pending.old != nil && pending.new != nil && len(c.changes) < maxPlaces {
			c.changes, pending = append(c.changes, pending), change{}
		}
	}
}

// filePatch is what a patch does to one file.
type filePatch struct {
	file    string
	changes []change
}

// readPatch reads the text of Codex's apply_patch. Each hunk is one change.
func readPatch(text []byte) (patches []filePatch) {
	var hunk change
	endHunk := func() {
		if last := len(patches) - 1; last >= 0 && len(hunk.old)+len(hunk.new) > 0 {
			trimmed := change{bytes.TrimSuffix(hunk.old, []byte("\n")), bytes.TrimSuffix(hunk.new, []byte("\n"))}
			patches[last].changes = append(patches[last].changes, trimmed)
		}
		hunk = change{}
	}
	for line := range bytes.Lines(text) {
		switch line[0] {
		case '*', '@':
			endHunk()
			if _, name, found := bytes.Cut(line, []byte(" File: ")); found && line[0] == '*' {
				patches = append(patches, filePatch{file: string(bytes.TrimSpace(name))})
			}
		case '-':
			hunk.old = append(hunk.old, line[1:]...)
		case '+':
			hunk.new = append(hunk.new, line[1:]...)
		case ' ':
			hunk.old, hunk.new = append(hunk.old, line[1:]...), append(hunk.new, line[1:]...)
		}
	}
	endHunk()
	return patches
}
