// Package shell finds what a piece of shell text would run and write, without running
// it. It looks at no file and no variable, so it gives the same answer anywhere.
package shell

import (
	"cmp"
	"errors"
	"runtime"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// Script is all that some shell text may do, whichever of its branches run.
type Script struct {
	// Commands has a wrapper such as sudo, and also what it runs.
	Commands []Command
	// Writes are the files that output is sent to.
	Writes []Word
	// Dirs are the folders that it changes to, in order.
	Dirs []Word
	// Doubt says why it may run more than Commands, or is "".
	Doubt string
}

// Command is one run of a program.
type Command struct {
	// Program is the base name, in lower case and without .exe.
	Program string
	Args    []Word
}

const (
	// MaxScript is the size of the longest text that is read, in bytes.
	MaxScript = 256 << 10
	// maxDepth is how many wrappers and shells may be around a command.
	maxDepth = 24
	// maxWork bounds the bytes and words that all of them hand on.
	maxWork = 8 * MaxScript
)

// Read reads shell text as bash does.
func Read(text string) Script {
	var r reader
	r.script(text)
	return r.Script
}

// ReadArgv reads a program and its arguments.
func ReadArgv(argv []string) Script {
	var r reader
	words := make([]Word, len(argv))
	for i, arg := range argv {
		words[i].Text = arg
	}
	r.run(words, nil)
	return r.Script
}

type reader struct {
	Script
	depth, work int
	// rehomed means that HOME may have been set.
	rehomed bool
}

func (r *reader) doubt(why string) { r.Doubt = cmp.Or(r.Doubt, why) }

func (r *reader) spend(work int) bool {
	if r.work += work; r.work > maxWork || r.depth > maxDepth {
		r.doubt("the command is too long or too deeply nested to read")
		return false
	}
	return true
}

func (r *reader) script(text string) {
	if len(text) > MaxScript {
		r.spend(maxWork + 1)
	}
	if !r.spend(len(text)) {
		return
	}
	if r.depth > 0 && strings.Contains(text, Hole) {
		r.doubt("a shell is given text that is known only when it runs")
	}
	// The parser takes a carriage return for a space, and bash for a letter.
	if strings.Contains(text, "\x00") || strings.Contains(text, "\\\r") || strings.Contains(text, "\r#") {
		r.doubt("the command holds a control character that shells read differently")
	}
	r.rehomed = r.rehomed || strings.Count(text, "HOME") > strings.Count(text, "$HOME")+strings.Count(text, "${HOME}")+strings.Count(text, "_HOME")
	// What comes before a mistake still runs.
	var stmts []*syntax.Stmt
	for stmt, err := range syntax.NewParser().StmtsSeq(shallow{strings.NewReader(text)}) {
		if err != nil {
			r.doubt("the command cannot be parsed")
		} else {
			stmts = append(stmts, stmt) // its here-document may not have been read yet
		}
	}
	for _, stmt := range stmts {
		r.walk(stmt)
	}
}

// shallow fails a parser that has gone deeper than any real command, well before its own limit.
type shallow struct{ text *strings.Reader }

func (s shallow) Read(p []byte) (int, error) {
	const maxFrames = 4000
	if runtime.Callers(maxFrames, make([]uintptr, 1)) > 0 {
		return 0, errors.New("too deeply nested")
	}
	return s.text.Read(p)
}

func (r *reader) walk(root syntax.Node) {
	// Before this offset, single quotes may not keep a substitution from running.
	var weakUntil uint
	hides := func(text string) {
		if strings.Contains(text, "$(") || strings.Contains(text, "`") {
			r.doubt("the command holds a substitution that cannot be read")
		}
	}
	syntax.Walk(root, func(node syntax.Node) bool {
		switch node := node.(type) {
		case *syntax.Stmt:
			r.statement(node)
		case *syntax.ParamExp, *syntax.ArithmExp, *syntax.ArithmCmd, *syntax.LetClause:
			weakUntil = max(weakUntil, node.End().Offset())
		case *syntax.SglQuoted:
			if node.Pos().Offset() < weakUntil {
				hides(node.Value)
			}
		case *syntax.ExtGlob:
			hides(node.Pattern.Value)
		}
		return true
	})
}

func (r *reader) statement(stmt *syntax.Stmt) {
	var stdin *Word
	for _, redirect := range stmt.Redirs {
		toStdin := redirect.N == nil || redirect.N.Value == "0"
		switch op := redirect.Op; op {
		case syntax.RdrIn, syntax.DplIn:
			if toStdin {
				stdin = r.fileInput(redirect)
			}
		case syntax.Hdoc, syntax.DashHdoc, syntax.WordHdoc:
			if toStdin {
				stdin = r.document(redirect)
			}
		default:
			if op == syntax.RdrInOut && toStdin {
				stdin = nil
			}
			r.Writes = append(r.Writes, r.words(redirect.Word)...)
		}
	}
	var words []Word
	switch command := stmt.Cmd.(type) {
	case *syntax.CallExpr:
		for _, word := range command.Args {
			words = append(words, r.words(word)...)
		}
	case *syntax.DeclClause:
		words = []Word{{Text: command.Variant.Value}}
		for _, a := range command.Args {
			if a.Name != nil {
				words = append(words, Word{Text: a.Name.Value})
			} else if a.Value != nil {
				words = append(words, r.word(a.Value.Parts))
			}
		}
	}
	r.run(words, stdin)
}

// fileInput returns no text for a file, whose content is not looked at, and nil for a stream.
func (r *reader) fileInput(redirect *syntax.Redirect) *Word {
	if redirect.Op == syntax.DplIn || !isFile(r.word(redirect.Word.Parts)) {
		return nil
	}
	return &Word{}
}

func (r *reader) document(redirect *syntax.Redirect) *Word {
	if redirect.Op == syntax.WordHdoc {
		return &Word{Text: r.word(redirect.Word.Parts).Text}
	} else if redirect.Hdoc == nil {
		return &Word{}
	}
	var s spelling
	if end := redirect.Word.Lit(); end == "" || strings.Contains(end, `\`) { // it is quoted
		s.add(cmp.Or(redirect.Hdoc.Lit(), Hole))
	} else {
		r.spell(&s, redirect.Hdoc.Parts, inDocument)
	}
	text := string(s.text)
	if redirect.Op == syntax.DashHdoc {
		lines := slices.Collect(strings.Lines(text))
		for i := range lines {
			lines[i] = strings.TrimLeft(lines[i], "\t")
		}
		text = strings.Join(lines, "")
	}
	return &Word{Text: text}
}

// isFile reports whether a word surely names a file of its own, and no stream.
func isFile(w Word) bool {
	return !w.Loose && !strings.Contains(baseName(w.Text), Hole) &&
		(w.Text == "/dev/null" || !strings.Contains(w.Text, "/dev/") && !strings.Contains(w.Text, "/proc/"))
}

func baseName(path string) string { return path[strings.LastIndexAny(path, `/\`)+1:] }

// ProgramName returns the name by which a rule knows the program at a path.
func ProgramName(path string) string {
	return strings.TrimSuffix(strings.ToLower(baseName(path)), ".exe")
}

// run takes a simple command. stdin is the text that it reads, or nil if that is not known.
func (r *reader) run(words []Word, stdin *Word) {
	r.depth++
	defer func() { r.depth-- }()
	if len(words) == 0 || !r.spend(len(words)) {
		return
	}
	c := Command{ProgramName(words[0].Text), words[1:]}
	if words[0].Many || strings.Contains(c.Program, Hole) || strings.Contains(c.Program, Number) {
		r.doubt("the program is known only when it runs")
	}
	r.Commands = append(r.Commands, c)
	r.lookInside(c, stdin)
}
