package worktree

import (
	"path"
	"path/filepath"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/agent/redact/toolcall"
	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/base/text"
)

const (
	// readers write no file unless the shell sends their output to one.
	readers text.WordList = " : [ basename cat cd cmp cut date df diff dirname du echo egrep exit false grep head jq ls nl printf ps " +
		"pwd readlink realpath rg seq sleep stat tail test tr true type uname wait wc which whoami "
	// writers write only what their arguments name.
	writers text.WordList = " chmod cp ln mkdir mv rm rmdir sed tee touch truncate "

	gitReaders text.WordList = " add blame branch cat-file diff fetch grep log ls-files rev-parse show status "
	// gitImporters put lines into the work tree that somebody wrote before.
	gitImporters text.WordList = " am apply bisect checkout checkout-index cherry-pick clone merge pull read-tree rebase reset restore revert " +
		"sparse-checkout stash submodule subtree switch worktree "

	maxNames  = 256
	maxShells = 4
)

// scope is what a call can write, as far as its arguments tell.
type scope struct {
	// Anything is set for a command that runs a program which may write where it likes.
	Anything bool
	// Paths are full paths, with what lies below them.
	Paths []raw
	// Names are patterns that may stand anywhere in a path, since a command's folder is not
	// always known. Copies are those to which it copies.
	Names, Copies []raw
	// Imports means that it has git or a patch bring in lines, and Wraps that it starts "dsm run".
	Imports, Wraps bool
}

func (s scope) isEmpty() bool { return !s.Anything && len(s.Paths)+len(s.Names) == 0 }

func (s scope) names(file string) bool {
	return slices.ContainsFunc(s.Paths, func(p raw) bool { return isWithin(file, string(p)) }) || anyMatches(s.Names, file)
}

func anyMatches(patterns []raw, file string) bool {
	parts := strings.Split(filepath.ToSlash(file), "/")
	return slices.ContainsFunc(patterns, func(pattern raw) bool {
		for n, i := strings.Count(string(pattern), "/")+1, 0; i+n <= len(parts); i++ {
			run := strings.Join(parts[i:i+n], "/")
			if matches, _ := path.Match(string(pattern), run); matches || run == string(pattern) {
				return true
			}
		}
		return false
	})
}

// scopeOf reads a shell tool's command, or a program's arguments.
func scopeOf(a record.Action) scope {
	r := scopeReader{dir: a.Dir}
	args := jsonx.FieldsOf(a.Args)
	if script := args.Text("command") + args.Text("cmd"); script != "" && a.Name != "PowerShell" {
		r.script(script)
		return r.scope
	}
	var argv []string
	for _, element := range jsonx.Elements(args["argv"]) {
		word, _ := jsonx.String(element)
		argv = append(argv, word)
	}
	r.Anything = len(argv) == 0
	r.command(argv)
	return r.scope
}

type scopeReader struct {
	scope
	dir    string
	shells int
}

// unknown stands for a word that only the shell can work out.
const unknown = "\x00"

func (r *scopeReader) script(script string) {
	var parsed *syntax.File
	if r.shells++; len(script) <= toolcall.MaxScript && r.shells <= maxShells {
		if file, err := syntax.NewParser().Parse(strings.NewReader(script), ""); err == nil {
			parsed = file
		}
	}
	if parsed == nil {
		r.Anything = true
		r.lookForImports(strings.Fields(script))
		return
	}
	syntax.Walk(parsed, func(node syntax.Node) bool {
		if statement, ok := node.(*syntax.Stmt); ok {
			r.statement(statement)
		}
		return true
	})
	r.shells--
}

func (r *scopeReader) statement(statement *syntax.Stmt) {
	var argv []string
	if call, ok := statement.Cmd.(*syntax.CallExpr); ok {
		for _, word := range call.Args {
			argv = append(argv, literal(word.Parts))
		}
	}
	r.command(argv)
	copies := len(argv) > 1 && (argv[0] == "cat" && argv[1] != "-" || argv[0] == "git" && (argv[1] == "show" || argv[1] == "cat-file"))
	for _, redirect := range statement.Redirs {
		switch target := literal(redirect.Word.Parts); {
		case !strings.Contains(redirect.Op.String(), ">") || strings.HasPrefix(target, "/dev/"):
		case redirect.Op == syntax.DplOut && strings.Trim(target, "0123456789-") == "":
		default:
			r.writes(target, copies)
		}
	}
}

func literal(parts []syntax.WordPart) (word string) {
	for _, part := range parts {
		switch part := part.(type) {
		case *syntax.Lit:
			if strings.ContainsAny(part.Value, `\{~`) {
				word += unknown
			}
			word += part.Value
		case *syntax.SglQuoted:
			if word += part.Value; part.Dollar {
				word += unknown
			}
		case *syntax.DblQuoted:
			word += literal(part.Parts)
		default:
			word += unknown
		}
	}
	return word
}

func (r *scopeReader) command(argv []string) {
	if len(argv) == 0 {
		return
	}
	// A path may name any program.
	switch program, args := argv[0], argv[1:]; {
	case readers.Has([]byte(program)), program == "git" && len(args) > 0 && gitReaders.Has([]byte(args[0])):
	case program == "sed" && !slices.ContainsFunc(args, mayEditInPlace):
	case writers.Has([]byte(program)):
		for i, arg := range args {
			if program == "sed" {
				arg += "*" // and its backup
			}
			r.writes(arg, program == "cp" && i == len(args)-1)
		}
	case toolcall.IsShell([]byte(program)) && len(args) == 2 && (args[0] == "-c" || args[0] == "-lc") && !strings.Contains(args[1], unknown):
		r.script(args[1])
	default:
		r.Anything = true
		r.Wraps = r.Wraps || path.Base(program) == "dsm" && slices.Contains(args, "run")
		r.lookForImports(argv)
		if slices.ContainsFunc(argv, func(word string) bool { return toolcall.IsShell([]byte(word)) }) {
			r.lookForImports(strings.Fields(strings.Join(argv, " ")))
		}
	}
}

func mayEditInPlace(arg string) bool {
	return strings.HasPrefix(arg, unknown) || strings.HasPrefix(arg, "-") && strings.ContainsAny(arg, "iI")
}

// lookForImports also finds a git behind sudo, xargs and the like.
func (r *scopeReader) lookForImports(words []string) {
	for i, word := range words {
		switch rest := words[i+1:]; path.Base(word) {
		case "patch":
			r.Imports = r.Imports || i == 0
		case "gh":
			r.Imports = r.Imports || slices.Contains(rest, "checkout")
		case "git":
			for len(rest) > 1 && strings.HasPrefix(rest[0], "-") {
				if rest[0] == "-C" || rest[0] == "-c" {
					rest = rest[1:]
				}
				rest = rest[1:]
			}
			onlyBranches := len(rest) == 3 && (rest[0] == "checkout" && rest[1] == "-b" || rest[0] == "switch" && rest[1] == "-c")
			r.Imports = r.Imports || len(rest) > 0 && gitImporters.Has([]byte(rest[0])) && !onlyBranches
		}
	}
}

func (r *scopeReader) writes(name string, copies bool) {
	if strings.HasPrefix(name, "-") && !strings.Contains(name, unknown) { // a flag, which may name a folder
		_, name, _ = strings.Cut(name, "=")
	}
	pattern := strings.TrimPrefix(path.Clean("/"+filepath.ToSlash(name)), "/")
	switch {
	case name == "":
		return
	case pattern == "" || strings.Contains(name, unknown) || strings.Contains(name, "**") || len(name) > 1024 || len(r.Names) >= maxNames:
		r.Anything, pattern = true, "*"
	default:
		r.Names = append(r.Names, raw(pattern))
		if !filepath.IsAbs(name) {
			name = filepath.Join(r.dir, name)
		}
		if dir, base := filepath.Split(name); strings.ContainsAny(base, "*?[") {
			r.Names = append(r.Names, raw(strings.TrimPrefix(filepath.ToSlash(filepath.Join(disk.Resolved(dir), base)), "/")))
		} else {
			r.Paths = append(r.Paths, raw(disk.Resolved(name))) // through any link
		}
	}
	if copies && len(r.Copies) < maxNames {
		r.Copies = append(r.Copies, raw(pattern))
	}
}
