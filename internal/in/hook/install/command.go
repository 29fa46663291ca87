package install

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/text"
)

// Command is a call of "dsm hook" in a line of shell.
type Command struct {
	// Program is "" if only the shell can tell, as for $HOME/bin/dsm.
	Program string
	// Flags have the form --name or --name=value. A value that only the shell can tell is left out.
	Flags []string
	// Custom means that the line does more, so it is the user's own work and is never replaced.
	Custom bool
}

// Flag returns the value of a flag, or "".
func (c Command) Flag(name string) string {
	for _, flag := range slices.Backward(c.Flags) {
		if value, found := strings.CutPrefix(flag, name+"="); found {
			return value
		}
	}
	return ""
}

// RecordingFlags returns the flags that say how to record, and not whom or where.
func (c Command) RecordingFlags() []string {
	return slices.DeleteFunc(slices.Clone(c.Flags), func(flag string) bool {
		name, _, _ := strings.Cut(flag, "=")
		return name == "--agent" || name == "--data-dir" || name == "--if-present" || name == "--source"
	})
}

// line returns the command as the shell that agents run a hook in reads it.
func (c Command) line(agent string) string {
	return shellWords(append([]string{filepath.ToSlash(c.Program), "hook", "--agent", agent}, c.Flags...))
}

// parseCommand finds dsm's hook in a line of shell.
func parseCommand(line string) (command Command, found bool) {
	file, err := syntax.NewParser().Parse(strings.NewReader(line), "")
	if err != nil {
		return Command{}, false
	}
	syntax.Walk(file, func(node syntax.Node) bool {
		if call, isCall := node.(*syntax.CallExpr); isCall && !found {
			if command, found = parseCall(line, call.Args); found {
				first := file.Stmts[0]
				command.Custom = len(file.Stmts) > 1 || first.Cmd != syntax.Command(call) || first.Background || first.Negated || len(call.Assigns) > 0
			}
		}
		return !found
	})
	return command, found
}

func parseCall(line string, words []*syntax.Word) (command Command, found bool) {
	if len(words) < 2 || literal(words[1]) != "hook" {
		return Command{}, false
	}
	command.Program = literal(words[0])
	for _, word := range words[2:] {
		text, last := literal(word), len(command.Flags)-1
		if strings.HasPrefix(text, "--") {
			command.Flags = append(command.Flags, text)
		} else if last >= 0 && text != "" && !strings.Contains(command.Flags[last], "=") {
			command.Flags[last] += "=" + text
		}
	}
	// The raw word keeps the backslashes of a path on Windows.
	raw := line[words[0].Pos().Offset():words[0].End().Offset()]
	name := strings.TrimSuffix(strings.Trim(raw[strings.LastIndexAny(raw, `/\`)+1:], `'"`), ".exe")
	if name == "dsm" {
		return command, true
	}
	// Other tools have a "hook --agent" too, so a dsm under another name needs one more sign.
	self, _ := Program()
	return command, command.Flag("--agent") != "" && (strings.HasPrefix(name, "dsm") || command.Program == filepath.ToSlash(self) ||
		command.Flag("--data-dir") != "" || slices.Contains(command.Flags, "--if-present"))
}

// literal returns a word without its quoting, or "" if the shell would expand it.
func literal(word *syntax.Word) string {
	var text strings.Builder
	for i, part := range word.Parts {
		switch part := part.(type) {
		case *syntax.Lit:
			if i == 0 && strings.HasPrefix(part.Value, "~") {
				return ""
			}
			text.WriteString(unescape(part.Value, func(byte) bool { return runtime.GOOS != "windows" }))
		case *syntax.SglQuoted:
			text.WriteString(part.Value)
		case *syntax.DblQuoted:
			for _, inner := range part.Parts {
				plain, isPlain := inner.(*syntax.Lit)
				if !isPlain {
					return ""
				}
				text.WriteString(unescape(plain.Value, func(c byte) bool { return strings.IndexByte("$`\"\\", c) >= 0 }))
			}
		default:
			return ""
		}
	}
	return text.String()
}

func unescape(text string, escapes func(byte) bool) string {
	var plain []byte
	for i := 0; i < len(text); i++ {
		if text[i] == '\\' && i+1 < len(text) && escapes(text[i+1]) {
			i++
		}
		plain = append(plain, text[i])
	}
	return string(plain)
}

// shellWords quotes the words of a command.
func shellWords(words []string) string {
	quoted := slices.Clone(words)
	for i, word := range words {
		name, _, assigns := strings.Cut(word, "=")
		assigns = assigns && i == 0 && syntax.ValidName(strings.TrimSuffix(name, "+"))
		switch bare := strings.ReplaceAll(word, "=", "-"); {
		case text.Shell(bare) == bare && !assigns:
		case runtime.GOOS == "windows":
			quoted[i] = `"` + word + `"`
		default:
			quoted[i] = text.Shell(word)
		}
	}
	return strings.Join(quoted, " ")
}

// Program returns the path by which an agent can start this dsm, whatever its
// own PATH. A link on the user's PATH outlasts an upgrade, so that is preferred.
func Program() (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	if found, err := exec.LookPath("dsm"); err == nil && filepath.IsAbs(found) && disk.SameFile(found, self) {
		return found, nil
	}
	return self, nil
}
