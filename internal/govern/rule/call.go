package rule

import (
	"bytes"
	"cmp"
	"encoding/json"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/govern/rule/shell"
)

// Call is an action with its arguments, as rules see it. It reads them only when asked.
type Call struct {
	Action
	args []byte
	dir  string
	// runs says that the arguments are those of "dsm run".
	runs bool
	// Partial says that the record does not hold all that the recorder saw.
	Partial bool
	// absent says that it holds none of the arguments.
	absent bool

	script *shell.Script
	place  place
	values map[string][][]byte
}

// CallOf returns the call that a recorder is about to let run.
func CallOf(name string, args, metadata []byte) *Call {
	c := &Call{Action: ActionOf(name, args, metadata), args: bytes.TrimSpace(args), runs: programOf(args, metadata) != ""}
	if c.dir = jsonx.Text(jsonx.Member(metadata, "hook"), "cwd"); c.runs {
		c.dir = jsonx.Text(args, "cwd")
	}
	if c.dir != "" {
		c.dir = path.Clean(slashed(c.dir))
	}
	return c
}

// RecordedCall returns the call of an intent, in which mark stands where a secret was.
func RecordedCall(content, metadata []byte, mark string) *Call {
	args, stored := jsonx.Member(content, "args"), jsonx.Member(metadata, "stored")
	c := CallOf(ActionName(content), args, metadata)
	c.absent = jsonx.Member(stored, "args") != nil
	c.Partial = c.absent || jsonx.Member(stored, "metadata") != nil || strings.Contains(c.Name+c.Tool.Qualified()+c.dir, mark)
	if bytes.Contains(args, []byte(mark)) {
		c.Partial, c.args = true, bytes.ReplaceAll(c.args, []byte(mark), []byte(shell.Hole))
	}
	return c
}

// TypedCall returns the call that a person has spelt out. A shell tool's command needs no JSON around it.
func TypedCall(name, args string) (*Call, error) {
	switch {
	case args == "" && strings.Contains(name, " "):
		return nil, fault.Invalid("%.80q looks like a command line, and no tool's name", name).
			WithHint("put the tool first, as in: Bash 'git push'; for a tool of that name, add its arguments: '{}'")
	case args == "" && IsShell(name):
		return nil, fault.Invalid("%.80q needs a command to try", name).WithHint("give it in quotes, as in: Bash 'git push'")
	case args == "" || json.Valid([]byte(args)) && (!IsShell(name) || strings.HasPrefix(strings.TrimSpace(args), "{")):
		return CallOf(name, []byte(args), nil), nil
	case IsShell(name) && !strings.HasPrefix(args, `{"`):
		return CallOf(name, jsonx.Object{}.WithText("command", args), nil), nil
	}
	return nil, fault.Invalid("the arguments are not valid JSON").WithHint(`give an object, such as '{"file_path": ".env"}'`)
}

const patchTool = "apply_patch"

// IsShell reports whether a tool of that name, whoever's it is, runs shell text.
func IsShell(name string) bool {
	return shape.KindOfTool(name) == shape.ShellTool || slices.Contains([]string{
		"bash", "sh", "shell", "terminal", "monitor", "write_stdin", "shell_command", "local_shell", "run_command", "execute_command", "run_terminal_cmd",
	}, strings.ToLower(name))
}

func (c *Call) isShell() bool { return c.runs || IsShell(c.Name) || IsShell(c.Tool.Name) }

func (c *Call) edits() bool {
	return shape.KindOfTool(cmp.Or(c.Tool.Name, c.Name)) == shape.EditTool || c.Tool.Name == "edit_file"
}

// isNamed reports whether a rule's action means this call. Claude Code's names stand for
// the same tools of the other agents, so that one rule serves all.
func (c *Call) isNamed(patterns []string) bool {
	var alike []string
	switch c.Name {
	case "write_file":
		alike = []string{"Write"}
	case "replace", "MultiEdit":
		alike = []string{"Edit"}
	case patchTool:
		alike = []string{"Write", "Edit"}
	case "read_file":
		alike = []string{"Read"}
	case "run_shell_command", "exec_command", "write_stdin", "Shell":
		alike = []string{"Bash"}
	}
	return c.stoppedBy(patterns) || slices.ContainsFunc(alike, func(name string) bool { return stops(patterns, name) })
}

// commands reads the call as a shell tool's.
func (c *Call) commands() *shell.Script {
	if c.script != nil {
		return c.script
	}
	c.script = new(shell.Script)
	given := [][]byte{c.args}
	if c.absent {
		c.add(shell.Script{Doubt: "the command is not in the entry"})
	} else if c.runs {
		given = c.find("argv")
	} else if bytes.HasPrefix(c.args, []byte("{")) {
		given = slices.Concat(c.find("command"), c.find("cmd"), c.find("chars"), c.find("script"))
		for _, list := range c.find("commands") {
			given = append(given, leaves(list)...)
		}
	}
	for _, value := range given {
		var argv []string
		if text, isText := jsonx.String(value); isText {
			c.add(shell.Read(text))
		} else if len(value) == 0 || json.Unmarshal(value, &argv) == nil {
			c.add(shell.ReadArgv(argv))
		} else {
			c.add(shell.Script{Doubt: "the command is not text"})
		}
	}
	if c.Name == "PowerShell" {
		c.add(shell.Script{Doubt: "PowerShell has a language of its own"})
	}
	c.visit()
	return c.script
}

func (c *Call) add(s shell.Script) {
	all := c.script
	all.Commands, all.Writes, all.Dirs = append(all.Commands, s.Commands...), append(all.Writes, s.Writes...), append(all.Dirs, s.Dirs...)
	all.Doubt = cmp.Or(all.Doubt, s.Doubt)
}

// visit notes the folders that the command may be in: each that it names, alone and after those before.
func (c *Call) visit() {
	const most = 16
	var dirs []string
	for _, value := range slices.Concat(c.find("workdir"), c.find("dir_path")) {
		dirs = append(dirs, textOf(value))
	}
	for _, dir := range c.script.Dirs {
		dirs = append(dirs, dir.Text)
	}
	c.place.dir = c.dir
	if len(dirs) > most {
		dirs = []string{"/" + shell.Hole}
	}
	at := ""
	for _, dir := range dirs {
		if isRooted(dir) {
			at = ""
		}
		at = path.Join(at, dir)
		c.place.visited = slices.Compact(append(c.place.visited, dir, at))
	}
}

// written returns the files that a tool edits.
func (c *Call) written() (paths []string) {
	for _, value := range slices.Concat(c.find("file_path"), c.find("notebook_path"), c.find("path")) {
		paths = append(paths, textOf(value))
	}
	return paths
}

// patched returns the files that a patch of Codex names, as JSON.
func (c *Call) patched() (paths [][]byte) {
	for _, patch := range slices.Concat(c.find("command"), c.find("input"), c.find("patch"), [][]byte{c.args}) {
		text, _ := jsonx.String(patch)
		for line := range strings.Lines(text) {
			verb, name, _ := strings.Cut(strings.TrimSpace(line), ": ")
			if slices.Contains([]string{"*** Add File", "*** Update File", "*** Delete File", "*** Move to"}, verb) {
				paths = append(paths, jsonx.Verbatim(strings.TrimSpace(name)))
			}
		}
	}
	return paths
}

// unreadable is the value of an argument that cannot be read.
const unreadable = `"` + shell.Hole + `"`

// find returns every value at a dotted path: a name may be there twice, or under each element of a list.
func (c *Call) find(key string) [][]byte {
	values, known := c.values[key]
	if known {
		return values
	}
	if values = valuesAt(c.args, key, 0); c.absent {
		values = [][]byte{[]byte(unreadable)}
	} else if key == "file_path" && c.Name == patchTool {
		values = append(values, c.patched()...)
	}
	if c.values == nil {
		c.values = map[string][][]byte{}
	}
	c.values[key] = values
	return values
}

// maxNesting keeps the work linear.
const maxNesting = 32

func valuesAt(value []byte, key string, depth int) (values [][]byte) {
	take := func(name string, inner []byte) {
		if rest, within := strings.CutPrefix(key, name+"."); within {
			values = append(values, valuesAt(inner, rest, depth+1)...)
		} else if name == key {
			values = append(values, inner)
		}
	}
	switch {
	case len(value) == 0:
	case depth > maxNesting || string(value) == unreadable:
		return [][]byte{[]byte(unreadable)}
	case value[0] == '{':
		if jsonx.Members(value, func(name, inner []byte) { take(string(name), inner) }) != nil {
			values = append(values, []byte(unreadable))
		}
	case value[0] == '[':
		for i, element := range jsonx.Elements(value) {
			take(strconv.Itoa(i), element)
			values = append(values, valuesAt(element, key, depth+1)...)
		}
	case value[0] == '"': // models often send an object as text
		if inner := bytes.TrimSpace([]byte(textOf(value))); json.Valid(inner) {
			return valuesAt(inner, key, depth+1)
		}
	}
	return values
}

// leaves returns the elements of a list, or else the value itself.
func leaves(value []byte) [][]byte {
	if bytes.HasPrefix(value, []byte("[")) {
		return jsonx.Elements(value)
	}
	return [][]byte{value}
}

// textOf returns a string's text, and any other value's JSON.
func textOf(value []byte) string {
	if text, isText := jsonx.String(value); isText {
		return text
	}
	return string(value)
}

// Substance returns a call's arguments without those that only describe it to a person,
// which a model words anew each time. An approval binds the rest.
func Substance(name string, args, metadata []byte) []byte {
	if shape.KindOfTool(name) == shape.OtherTool || jsonx.Member(metadata, "mcp") != nil {
		return args
	}
	kept := jsonx.Object("{}")
	err := jsonx.Members(args, func(name, value []byte) {
		if !slices.Contains([]string{"description", "justification", "instruction"}, string(name)) {
			kept = kept.Add(string(name), value)
		}
	})
	if err != nil {
		return args
	}
	return kept
}
