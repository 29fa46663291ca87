package rule

import (
	"path"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/govern/rule/shell"
)

// fit says how far something is known to match.
type fit int

const (
	no fit = iota
	maybe
	yes
)

func fitIf(sure bool) fit {
	if sure {
		return yes
	}
	return no
}

// best returns the closest fit of any item.
func best[T any](items []T, try func(T) fit) (f fit) {
	for _, item := range items {
		if f = max(f, try(item)); f == yes {
			break
		}
	}
	return f
}

// fitsText matches a pattern against a text that may have holes.
func fitsText(pattern, text string) fit {
	if fits(pattern, text) {
		return yes
	}
	if strings.ContainsAny(pattern, "0123456789") {
		text = strings.ReplaceAll(text, shell.Number, shell.Hole)
	}
	first := strings.Index(text, shell.Hole)
	if first < 0 {
		return no
	}
	head, tail := text[:first], text[strings.LastIndex(text, shell.Hole)+len(shell.Hole):]
	start, _, open := strings.Cut(pattern, "*")
	if !open {
		return min(maybe, fitIf(fits(strings.ReplaceAll(text, shell.Hole, "*"), pattern)))
	}
	// Each has a place for the middle of the other, so only their ends can disagree.
	end := pattern[strings.LastIndex(pattern, "*")+1:]
	return min(maybe, fitIf((strings.HasPrefix(head, start) || strings.HasPrefix(start, head)) &&
		(strings.HasSuffix(tail, end) || strings.HasSuffix(end, tail))))
}

// place is where relative paths start.
type place struct {
	// dir is the folder of the call, or "", and visited are those that its command changes to.
	dir     string
	visited []string
}

// maxPath is longer than a system's longest path.
const maxPath = 32 << 10

func slashed(name string) string { return strings.ReplaceAll(name, `\`, "/") }

func isRooted(name string) bool {
	return strings.HasPrefix(name, "/") || strings.HasPrefix(name, "~") || len(name) > 2 && name[1:3] == ":/"
}

// fitsPath matches a pattern against a text as given and, as a path, in its other spellings.
func (p place) fitsPath(pattern, text string) fit {
	f := fitsText(pattern, text)
	if f == yes || text == "" || len(text) > maxPath {
		return f
	}
	text = slashed(text)
	clean := path.Clean(text)
	if strings.Contains(text, shell.Hole) && !strings.Contains(clean, shell.Hole) { // as in $x/..
		clean = shell.Hole + "/" + path.Base(clean)
	}
	if len(pattern) > 1 {
		pattern = strings.TrimSuffix(strings.TrimPrefix(pattern, "./"), "/")
	}
	f = max(f, fitsText(pattern, clean))
	full := clean
	if !isRooted(clean) {
		if full = path.Join(p.dir, clean); strings.HasPrefix(pattern, "*/") {
			f = max(f, fitsText(pattern, "./"+clean))
		}
		if isRooted(pattern) {
			f = max(f, fitsText(pattern, full))
		}
		if strings.Contains(pattern, "/") {
			f = max(f, min(maybe, best(p.visited, func(dir string) fit {
				return place{dir: p.dir}.fitsPath(pattern, dir+"/"+clean)
			})))
		}
	}
	if inside, found := strings.CutPrefix(full, p.dir+"/"); found && p.dir != "" && inside != clean {
		f = max(f, fitsText(pattern, inside))
	}
	return f
}

// fitsWord is fitsPath for a word of a command.
func (p place) fitsWord(pattern string, w shell.Word) fit {
	if w.Loose {
		return max(maybe, p.fitsPath(pattern, w.Text))
	}
	return p.fitsPath(pattern, w.Text)
}

// takesSubcommand reports whether a program's first argument says what it is to do.
func takesSubcommand(program string) bool {
	return slices.Contains([]string{"git", "npm", "pnpm", "cargo", "go", "terraform", "gh", "dsm"}, program)
}

// bundlesFlags reports whether -ab means -a -b to a program.
func bundlesFlags(program string) bool {
	return !slices.Contains([]string{"find", "go", "java", "terraform", "tofu", "ffmpeg", "openssl", "gcc", "clang"}, program)
}

// flagLetters returns the flags in a word such as -rf, or "".
func flagLetters(word string) string {
	letters, isFlag := strings.CutPrefix(word, "-")
	if !isFlag {
		return ""
	}
	return letters[:len(letters)-len(strings.TrimLeft(letters, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"))]
}

// fitsCommand matches a pattern, whose first word is the program and whose others must
// each fit an argument.
func (p place) fitsCommand(pattern []string, c shell.Command) fit {
	if !fits(pattern[0], c.Program) || len(pattern) > 1 && onlyMentions(c, pattern[1]) {
		return no
	}
	// An argument that is not known can stand for one word of the pattern, or for all its short flags.
	lacking, lacksFlags, stand := 0, 0, map[int]bool{}
	need := func(isFlag bool, try func(shell.Word) fit) (f fit) {
		var open []int
		ended := false
		for i, arg := range c.Args {
			switch got := try(arg); {
			case got == yes:
				return yes
			case got == maybe && (!isFlag || !ended):
				f, open = maybe, append(open, i)
			}
			ended = ended || arg.Text == "--"
		}
		for _, i := range open {
			stand[i] = true
		}
		return f
	}
	for i, word := range pattern[1:] {
		if letters := flagLetters(word); letters != "" && len(letters) == len(word)-1 && bundlesFlags(c.Program) {
			for _, letter := range letters {
				if f := need(true, func(arg shell.Word) fit { return fitsFlag(letter, arg) }); f == no {
					return no
				} else if f == maybe {
					lacksFlags = 1
				}
			}
			continue
		}
		isFlag := strings.HasPrefix(word, "-")
		f := need(isFlag, func(arg shell.Word) fit { return p.fitsArgument(word, arg) })
		if f == no || f == maybe && i == 0 && !isFlag && doesOtherwise(c, word) {
			return no
		} else if f == maybe {
			lacking++
		}
	}
	if lacking += lacksFlags; lacking == 0 {
		return yes
	}
	for i := range stand {
		if c.Args[i].Many {
			return maybe
		}
	}
	return min(maybe, fitIf(len(stand) >= lacking))
}

// doesOtherwise reports whether a word of a pattern names a subcommand, and the command has another.
func doesOtherwise(c shell.Command, word string) bool {
	return takesSubcommand(c.Program) && !strings.ContainsAny(word, "*/.") && c.Args[0].Known() && strings.IndexAny(c.Args[0].Text, "-+") != 0
}

// onlyMentions reports whether a command has a word without being the subcommand of that name.
func onlyMentions(c shell.Command, word string) bool {
	if len(c.Args) == 0 || c.Args[0].Text == word {
		return false
	}
	first := c.Args[0].Text
	return c.Program == "git" && first == "stash" && word == "push" ||
		c.Program == "dsm" && slices.Contains([]string{"help", "log", "recall", "context"}, first) && doesOtherwise(c, word) && !strings.HasPrefix(word, "-")
}

func fitsFlag(letter rune, arg shell.Word) fit {
	letters := flagLetters(arg.Text)
	if strings.ContainsRune(letters, letter) {
		return yes
	}
	// What has a dot or a slash in it, as *.o has, is no bundle of flags.
	open := strings.HasPrefix(strings.TrimPrefix(arg.Text, "-"+letters), shell.Hole) && !strings.ContainsAny(arg.Text, "./")
	return min(maybe, fitIf(arg.Loose || open))
}

func (p place) fitsArgument(pattern string, arg shell.Word) fit {
	name, value, valued := strings.Cut(arg.Text, "=")
	switch isFlag := strings.HasPrefix(arg.Text, "-"); {
	case !isFlag && !strings.HasPrefix(pattern, "-"):
		return p.fitsWord(pattern, arg)
	case isFlag && valued && (fits(pattern, name) || fits(pattern, value)):
		return yes
	case arg.Loose, len(name) > 2 && strings.HasPrefix(name, "--") && strings.HasPrefix(strings.TrimRight(pattern, "*"), name): // it may be short for it
		return max(maybe, fitsText(pattern, arg.Text))
	}
	return fitsText(pattern, arg.Text)
}
