package shape

import (
	"cmp"
	"encoding/json"
	"strconv"
	"unicode/utf8"

	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/objects"
)

// TypeFileChange is the type of the entry that says how a file changed during a call.
// Its first link is that call's intent.
const TypeFileChange = "file_change"

// WatchedMember is true in the metadata of an intent whose changes were looked for.
const WatchedMember = "watched"

// ToolKind is how a tool of a coding agent changes files.
type ToolKind int

// The kinds of tool.
const (
	OtherTool ToolKind = iota
	// ShellTool runs a command.
	ShellTool
	// EditTool writes the files that it names.
	EditTool
)

// KindOfTool knows the tools of Claude Code, Codex, Gemini CLI and Cursor.
func KindOfTool(name string) ToolKind {
	switch name {
	case "Bash", "PowerShell", "Shell", "run_shell_command", "exec_command":
		return ShellTool
	case "Write", "Edit", "MultiEdit", "NotebookEdit", "apply_patch", "write_file", "replace", "Delete":
		return EditTool
	}
	return OtherTool
}

// A file's modes, as git spells them.
const (
	ModeFile       = "100644"
	ModeExecutable = "100755"
	ModeLink       = "120000"
)

// Why a change has no diff.
const (
	NoDiffIgnored  = "git ignores the file"
	NoDiffUnasked  = "git did not say whether it ignores the file"
	NoDiffOutside  = "the file is outside the project"
	NoDiffBinary   = "the file is binary"
	NoDiffEncoding = "the text is not UTF-8"
	NoDiffLarge    = "the file or its diff is too large"
	NoDiffUnread   = "a version of the file was not read"
	NoDiffWithheld = "the file's content is redacted"
)

// Why a change's lines have no author.
const (
	// ByGit means that the call had git, or a patch, bring them in.
	ByGit = "git"
	// ByCopy means that the call copied them from another file.
	ByCopy = "copy"
	// ByOverlap means that another call of the session ran meanwhile, and may have written them.
	ByOverlap = "overlap"
	// ByOther means that a person or another session may have written them.
	ByOther = "other"
)

// FileVersion is a file at one moment. The zero value is no file.
type FileVersion struct {
	Exists bool
	// Sum is the SHA-256 in hex, of a link's target for a link. It is "" if that is not known.
	Sum string
	// Mode is "" if it is not known.
	Mode string
}

// FileChange is the content of a [TypeFileChange] entry.
type FileChange struct {
	// Path starts at the project's root, or is a full one outside it. From is the old path of a renamed file.
	Path, From    string
	Before, After FileVersion
	// Diff is a unified diff. It is empty if the text is the same, or for the reason in NoDiff.
	Diff, NoDiff string
	// Unattributed is one of the By constants if the call is not known to have written the lines.
	Unattributed string
	// Reported means that this is the tool's word, and the file was not read.
	Reported bool
	// Unseen says why changes could not be looked for: those to Path, or with none any
	// at all. Nothing else is then set.
	Unseen string
}

// IsCalls reports whether the change was the call's doing, or at least its session's.
func (c FileChange) IsCalls() bool { return c.Unseen == "" && c.Unattributed != ByOther }

// Paths returns the file's path before and after, each "" if there was no file.
func (c FileChange) Paths() (before, after string) {
	if c.Before.Exists {
		before = cmp.Or(c.From, c.Path)
	}
	if c.After.Exists {
		after = c.Path
	}
	return before, after
}

// Content returns the stored form. A sum is null for no file, and absent if it is not
// known. If a path is not UTF-8, both are quoted as in Go, and "quoted" is true.
func (c FileChange) Content() json.RawMessage {
	var o jsonx.Object
	if !utf8.ValidString(c.Path) || !utf8.ValidString(c.From) {
		if o, c.Path = o.With("quoted", []byte("true")), strconv.Quote(c.Path); c.From != "" {
			c.From = strconv.Quote(c.From)
		}
	}
	if o = o.WithText("path", c.Path).WithText("from", c.From); c.Unseen != "" {
		return json.RawMessage(o.With("unseen", jsonx.Quote(nil, c.Unseen)))
	}
	o = c.After.addTo(c.Before.addTo(o, "before"), "after")
	if o = o.WithText("unattributed", c.Unattributed).WithText("no_diff", c.NoDiff); c.Reported {
		o = o.With("reported", []byte("true"))
	}
	return json.RawMessage(o.WithText("diff", c.Diff))
}

func (v FileVersion) addTo(o jsonx.Object, name string) jsonx.Object {
	if !v.Exists {
		return o.With(name, []byte("null"))
	}
	return o.WithText(name, v.Sum).WithText(name+"_mode", v.Mode)
}

// ParseFileChange reads a record's content. It reports false for an entry of another
// type, one that is erased, and one that neither names a file nor says what went unseen.
func ParseFileChange(r *objects.Record) (c FileChange, ok bool) {
	if r.Type != TypeFileChange {
		return c, false
	}
	f := jsonx.FieldsOf(r.Content)
	path := func(name string) string {
		text := f.Text(name)
		if unquoted, err := strconv.Unquote(text); err == nil && f.True("quoted") {
			return unquoted
		}
		return text
	}
	if c.Path, c.Unseen = path("path"), f.Text("unseen"); c.Unseen != "" {
		return c, true
	}
	version := func(name string) FileVersion {
		return FileVersion{Exists: string(f[name]) != "null", Sum: f.Text(name), Mode: f.Text(name + "_mode")}
	}
	c.From, c.Before, c.After = path("from"), version("before"), version("after")
	c.Diff, c.NoDiff, c.Unattributed, c.Reported = f.Text("diff"), f.Text("no_diff"), f.Text("unattributed"), f.True("reported")
	return c, c.Path != ""
}

// CauseOf returns the ID of the intent to which a file change belongs. An erased one still tells.
func CauseOf(r *objects.Record) (intent objects.ID, ok bool) {
	if r.Type != TypeFileChange || len(r.Links) == 0 {
		return intent, false
	}
	return r.Links[0], true
}
