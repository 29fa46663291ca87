package toolcall

import (
	"bytes"
	"cmp"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/dsmlog/dsm/internal/base/text"
)

const (
	// MaxScript is the length of the longest shell text that is parsed. The parser recurses.
	MaxScript = 128 << 10
	// maxShells bounds how often a script is looked for inside another.
	maxShells = 4

	shells text.WordList = " sh bash zsh dash ksh eval su ssh "
)

// Stretch is text that a shell takes as it stands: no operator, program or substitution.
type Stretch struct {
	Start, End int
	Word       int // where the word that it is part of starts
}

// Stretches returns those of a script, in order.
func Stretches(script []byte) []Stretch {
	stretches := stretchesOf(nil, script, 0, 0)
	slices.SortFunc(stretches, func(a, b Stretch) int { return cmp.Compare(a.Start, b.Start) })
	return stretches
}

// stretchesOf appends the stretches of a script that stands at an offset.
func stretchesOf(stretches []Stretch, script []byte, offset, depth int) []Stretch {
	w := scriptWalker{stretches: stretches, script: script, offset: offset, depth: depth}
	parsed := 0
	if len(script) <= MaxScript {
		for statement, err := range syntax.NewParser(syntax.KeepComments(true)).StmtsSeq(bytes.NewReader(script)) {
			if err != nil {
				break
			}
			syntax.Walk(statement, w.visit)
			parsed = max(parsed, w.end, int(statement.End().Offset()))
		}
	}
	// What does not parse is split at every sign that could end a word.
	for start := parsed; start < len(script); start++ {
		end := len(script)
		if n := bytes.IndexFunc(script[start:], func(r rune) bool { return r <= ' ' || strings.ContainsRune(";&|<>`()", r) }); n >= 0 {
			end = start + n
		}
		w.add(start, end, start)
		start = end
	}
	return w.stretches
}

type scriptWalker struct {
	stretches     []Stretch
	script        []byte
	offset, depth int
	end           int // of the last stretch
	// programs holds the words that name one, and scripts those that another shell runs.
	programs, scripts map[*syntax.Word]bool
}

func (w *scriptWalker) add(start, end, word int) {
	if end = min(end, len(w.script)); start < end {
		w.stretches, w.end = append(w.stretches, Stretch{w.offset + start, w.offset + end, w.offset + word}), max(w.end, end)
	}
}

func (w *scriptWalker) visit(node syntax.Node) bool {
	switch node := node.(type) {
	case *syntax.Comment:
		w.add(int(node.Pos().Offset()), int(node.End().Offset()), int(node.Pos().Offset()))
	case *syntax.Stmt:
		w.classify(node)
	case *syntax.Word:
		if !w.programs[node] {
			w.parts(node, node.Parts)
		}
	}
	return true
}

// classify notes which words of a statement run.
func (w *scriptWalker) classify(statement *syntax.Stmt) {
	call, isCall := statement.Cmd.(*syntax.CallExpr)
	if !isCall || len(call.Args) == 0 {
		return
	}
	if w.programs == nil {
		w.programs, w.scripts = map[*syntax.Word]bool{}, map[*syntax.Word]bool{}
	}
	w.programs[call.Args[0]] = true
	runsScript := false
	for _, arg := range call.Args {
		w.scripts[arg] = runsScript
		runsScript = runsScript || IsShell([]byte(arg.Lit()))
	}
	for _, redirect := range statement.Redirs {
		if redirect.Hdoc != nil {
			w.scripts[redirect.Hdoc] = runsScript
		}
	}
}

// IsShell reports whether a program runs its arguments as a script.
func IsShell(program []byte) bool { return shells.Has(program[bytes.LastIndexByte(program, '/')+1:]) }

func (w *scriptWalker) parts(word *syntax.Word, parts []syntax.WordPart) {
	for _, part := range parts {
		start, end := int(part.Pos().Offset()), min(int(part.End().Offset()), len(w.script))
		switch part := part.(type) {
		case *syntax.DblQuoted:
			w.parts(word, part.Parts)
			continue
		case *syntax.SglQuoted:
			if start, end = start+1, end-1; part.Dollar {
				start++
			}
		case *syntax.Lit:
			if word.Parts[0] == part && part.Value != "" && len(word.Parts) == 1 && bytes.ContainsRune(w.script[min(start, end):end], '\n') {
				end = min(end, start+len(part.Value)+bytes.Count(w.script[start:end], []byte("\\\n"))*2) // without a here-document's last line
			}
		default:
			continue
		}
		if start < end && w.scripts[word] && w.depth < maxShells && bytes.ContainsAny(w.script[start:end], " ;&|\n") {
			w.stretches, w.end = stretchesOf(w.stretches, w.script[start:end], w.offset+start, w.depth+1), max(w.end, end)
		} else {
			w.add(start, end, int(word.Pos().Offset()))
		}
	}
}
