// Package toolcall reads what a tool's arguments say: the files that it touches, its
// edits, and which parts of its shell text are plain words.
package toolcall

import (
	"bytes"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/base/text"
)

// The members under which the tools of coding agents and MCP servers take their arguments.
const (
	fileMembers text.WordList = " file_path filepath path paths absolute_path notebook_path filename file "
	dirMembers  text.WordList = " workdir cwd dir_path directory "
	oldMembers  text.WordList = " old_string old_str oldtext old_text oldstring "
	newMembers  text.WordList = " new_string new_str newtext new_text newstring "
	// CommandMembers hold shell text.
	CommandMembers text.WordList = " command cmd script commands command_line commandline "
	// scriptMembers hold a command or its words, or a patch.
	scriptMembers = CommandMembers + "argv args input patch "
	// ContentMembers hold what is in a file or what a command printed, in a call or its result.
	ContentMembers = oldMembers + newMembers + "content contents text file_text new_source originalfile lines diff filediff " +
		"originalcontent newcontent llmcontent returndisplay stdout stderr output aggregated_output base64 data "
)

// What [Read] keeps of a call.
const (
	maxFiles   = 64
	maxChanges = 32
	maxScripts = 1024
)

// Call is what a tool's arguments say about files.
type Call struct {
	Dir     string
	Files   []string
	Changes []Change
	Scripts [][]byte
}

// Change replaces a text in a file.
type Change struct{ Old, New []byte }

// Read takes the members that it knows from args, at any depth.
func Read(args []byte) (c Call) {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(args), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	name := []byte("input") // of a call whose arguments are one string
	var pending Change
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
			spelled, _ := jsonx.Unescape([]byte{}, raw[1:len(raw)-1], len(raw))
			return spelled
		}
		switch kind, n := decoder.StackIndex(decoder.StackDepth()); {
		case kind == '{' && n%2 == 1:
			name = text()
		case fileMembers.Has(name) && len(raw) < 4096 && len(c.Files) < maxFiles:
			c.Files = append(c.Files, string(text()))
		case dirMembers.Has(name):
			c.Dir = string(text())
		case scriptMembers.Has(name) && len(c.Scripts) < maxScripts:
			c.Scripts = append(c.Scripts, text())
		case oldMembers.Has(name):
			pending.Old = text()
		case newMembers.Has(name):
			pending.New = text()
		}
		if pending.Old != nil && pending.New != nil && len(c.Changes) < maxChanges {
			c.Changes, pending = append(c.Changes, pending), Change{}
		}
	}
}

// FilePatch is what a patch does to one file.
type FilePatch struct {
	File    string
	Changes []Change
}

// ReadPatch reads the text of Codex's apply_patch. Each hunk is one change.
func ReadPatch(text []byte) (patches []FilePatch) {
	var hunk Change
	endHunk := func() {
		if last := len(patches) - 1; last >= 0 && len(hunk.Old)+len(hunk.New) > 0 {
			trimmed := Change{bytes.TrimSuffix(hunk.Old, []byte("\n")), bytes.TrimSuffix(hunk.New, []byte("\n"))}
			patches[last].Changes = append(patches[last].Changes, trimmed)
		}
		hunk = Change{}
	}
	for line := range bytes.Lines(text) {
		switch line[0] {
		case '*', '@':
			endHunk()
			if _, name, found := bytes.Cut(line, []byte(" File: ")); found && line[0] == '*' {
				patches = append(patches, FilePatch{File: string(bytes.TrimSpace(name))})
			}
		case '-':
			hunk.Old = append(hunk.Old, line[1:]...)
		case '+':
			hunk.New = append(hunk.New, line[1:]...)
		case ' ':
			hunk.Old, hunk.New = append(hunk.Old, line[1:]...), append(hunk.New, line[1:]...)
		}
	}
	endHunk()
	return patches
}
