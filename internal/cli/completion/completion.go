// Package completion completes dsm's command lines for bash, zsh and fish. The
// shells' scripts only pass the words on, so they never go out of date.
package completion

import (
	"embed"
	"slices"
	"strings"

	"github.com/alecthomas/kong"
)

//go:embed dsm.bash dsm.zsh dsm.fish
var scripts embed.FS

// Script returns what a shell loads to complete dsm's command lines.
func Script(shell string) ([]byte, error) { return scripts.ReadFile("dsm." + shell) }

// Candidates returns what the last of words may become. For none, the shell
// offers file names. shards gets the --data-dir among the words, or "".
func Candidates(root *kong.Node, words []string, shards func(dataDir string) []string) []string {
	if len(words) == 0 {
		words = []string{""}
	}
	typed, l := words[len(words)-1], line{node: root}
	if words[0] == "help" && len(words) > 1 {
		words = words[1:]
	}
	for _, word := range words[:len(words)-1] {
		l.take(word)
	}
	offered := l.offer(typed, shards)
	slices.Sort(offered)
	return slices.DeleteFunc(offered, func(word string) bool { return !strings.HasPrefix(word, typed) })
}

// line is where the words so far have led.
type line struct {
	node *kong.Node
	// pending is a flag that waits for its value.
	pending   *kong.Flag
	arguments int
	dataDir   string
	// foreign is set once the words belong to another program.
	foreign bool
}

func (l *line) take(word string) {
	switch {
	case l.foreign:
	case l.pending != nil && word == "=": // bash splits --flag=value in three
	case l.pending != nil:
		if l.pending.Name == "data-dir" {
			l.dataDir = word
		}
		l.pending = nil
	case word == "--":
		l.foreign = true
	case strings.HasPrefix(word, "-") && word != "-":
		name, value, joined := strings.Cut(word, "=")
		for _, flag := range l.flags() {
			if !flag.IsBool() && (name == "--"+flag.Name || name == "-"+string(flag.Short)) {
				l.pending = flag
			}
		}
		if joined && l.pending != nil {
			l.take(value)
		}
	default:
		if i := slices.IndexFunc(l.node.Children, func(child *kong.Node) bool { return child.Name == word }); i >= 0 {
			l.node = l.node.Children[i]
			return
		}
		argument := l.argument()
		l.foreign = argument != nil && argument.Passthrough
		l.arguments++
	}
}

func (l *line) flags() []*kong.Flag { return slices.Concat(l.node.AllFlags(true)...) }

// argument returns the positional argument that comes next, or nil.
func (l *line) argument() *kong.Value {
	all := l.node.Positional
	if l.arguments < len(all) {
		return all[l.arguments]
	}
	if len(all) > 0 && all[len(all)-1].IsCumulative() {
		return all[len(all)-1]
	}
	return nil
}

func (l *line) offer(typed string, shards func(string) []string) (words []string) {
	value := l.argument()
	switch {
	case l.foreign:
		return nil
	case l.pending != nil:
		value = l.pending.Value
	case strings.HasPrefix(typed, "-"):
		for _, flag := range l.flags() {
			words = append(words, "--"+flag.Name)
		}
		return words
	case len(l.node.Children) > 0 && l.arguments == 0:
		for _, child := range l.node.Children {
			if !child.Hidden {
				words = append(words, child.Name)
			}
		}
		return words
	}
	switch {
	case value == nil:
	case value.Enum != "":
		return slices.DeleteFunc(value.EnumSlice(), func(word string) bool { return word == "" })
	case value.Name == "shard" || value.Name == "rev" || value.Tag.PlaceHolder == "REV":
		return shards(l.dataDir)
	}
	return nil
}
