package redact

import (
	"bytes"
	"cmp"
	"slices"
	"sort"

	"mvdan.cc/sh/v3/syntax"
)

// maxScript is the length of the longest shell text that is parsed. The parser recurses.
const maxScript = 128 << 10

const (
	// commandNames are the members under which tools take shell text.
	commandNames wordList = " command cmd script commands command_line commandline "
	shells       wordList = " sh bash zsh dash ksh eval su ssh "
)

// stretch is text that a shell takes as it stands: no operator, program or substitution.
type stretch struct {
	start, end int
	word       int // where the word that it is part of starts
}

// confine cuts the edits of shell text down so that each stays within one word, and
// leaves every program and substitution. It parses only where there is something to hide.
func confine(edits []edit, text []byte) []edit {
	if !slices.ContainsFunc(edits, func(e edit) bool { return !e.isCertain }) {
		return edits
	}
	stretches := stretchesOf(nil, text, 0, 0)
	slices.SortFunc(stretches, func(a, b stretch) int { return cmp.Compare(a.start, b.start) })
	var confined []edit
	for _, e := range edits {
		if e.isCertain {
			confined = append(confined, e)
			continue
		}
		first := sort.Search(len(stretches), func(i int) bool { return stretches[i].end > e.start })
		for _, s := range stretches[first:] {
			if s.start >= e.end {
				break
			}
			if part := e; s.word == stretches[first].word {
				part.start, part.end, part.isMore = max(e.start, s.start), min(e.end, s.end), s != stretches[first]
				confined = append(confined, part)
			}
		}
	}
	return confined
}

// stretchesOf appends the stretches of a script that stands at an offset.
func stretchesOf(stretches []stretch, script []byte, offset, depth int) []stretch {
	w := scriptWalker{stretches: stretches, script: script, offset: offset, depth: depth}
	parsed, failed := 0, false
	if len(script) <= maxScript {
		for statement, err := range syntax.NewParser(syntax.KeepComments(true)).StmtsSeq(bytes.NewReader(script)) {
			// The parser may yield again after a break, which panics.
			if failed = failed || err != nil; failed {
				continue
			}
			syntax.Walk(statement, w.visit)
			parsed = max(parsed, w.end, int(statement.End().Offset()))
		}
	}
	// What does not parse is split at every sign that could end a word.
	for start := parsed; start < len(script); start++ {
		end := span(script, start, func(c byte) bool { return c > ' ' && !oneOf(c, ";&|<>`()") })
		w.add(start, end, start)
		start = end
	}
	return w.stretches
}

type scriptWalker struct {
	stretches     []stretch
	script        []byte
	offset, depth int
	end           int // of the last stretch
	// programs holds the words that name one, and scripts those that another shell runs.
	programs, scripts map[*syntax.Word]bool
}

func (w *scriptWalker) add(start, end, word int) {
	if end = min(end, len(w.script)); start < end {
		w.stretches, w.end = append(w.stretches, stretch{w.offset + start, w.offset + end, w.offset + word}), max(w.end, end)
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
		runsScript = runsScript || isShell([]byte(arg.Lit()))
	}
	for _, redirect := range statement.Redirs {
		if redirect.Hdoc != nil {
			w.scripts[redirect.Hdoc] = runsScript
		}
	}
}

func isShell(program []byte) bool { return shells.has(program[bytes.LastIndexByte(program, '/')+1:]) }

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
		if start < end && w.scripts[word] && w.depth < maxLayers && bytes.ContainsAny(w.script[start:end], " ;&|\n") {
			w.stretches, w.end = stretchesOf(w.stretches, w.script[start:end], w.offset+start, w.depth+1), max(w.end, end)
		} else {
			w.add(start, end, int(word.Pos().Offset()))
		}
	}
}
