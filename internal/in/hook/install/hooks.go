package install

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/tailscale/hujson"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/input"
)

// Hook is one dsm command in one settings file.
type Hook struct {
	Command
	Path string
	// Global means that the file is the user's, and not the project's.
	Global bool
	// Written is when the file last changed, so the hook has been there since.
	Written time.Time

	line     string
	handlers []handler
}

// handler is a place where a command is registered.
type handler struct {
	Command       string  `json:"command"`
	Timeout       *int    `json:"timeout"`
	Async         bool    `json:"async"`
	StatusMessage *string `json:"statusMessage"`
	Name          string  `json:"name"`

	event        string
	matcher      *string
	group, index int
}

// Handles reports whether the hook runs for an event, whatever the tool.
func (h Hook) Handles(event string) bool {
	return slices.ContainsFunc(h.handlers, func(at handler) bool {
		return at.event == event && (at.matcher == nil || slices.Contains([]string{"", "*", ".*"}, *at.matcher))
	})
}

// Roams reports whether the hook serves whichever trail it finds, if any.
func (h Hook) Roams() bool { return slices.Contains(h.Flags, "--if-present") }

// Hooks returns dsm's hooks that the agent loads when it starts in Start. The
// error is for files that cannot be read, whose hooks are missing from the list.
func (p *Project) Hooks(a Agent) (hooks []Hook, err error) {
	user, _ := a.userFile()
	for _, path := range p.settingsFiles(a) {
		found, unreadable := readHooks(path)
		for i := range found {
			found[i].Global = path == user
		}
		hooks, err = append(hooks, found...), errors.Join(err, unreadable)
	}
	return hooks, err
}

// settingsFiles returns all that the agent loads in Start, the one that prevails first.
func (p *Project) settingsFiles(a Agent) []string {
	user, err := a.userFile()
	if err != nil {
		return p.loads(a)
	}
	return append(slices.DeleteFunc(p.loads(a), func(path string) bool { return disk.SameFile(path, user) }), user)
}

// At returns the project as an agent that starts in another of its folders sees it.
func (p *Project) At(dir string) *Project {
	if dir == p.Start {
		return p
	}
	if other, err := FindProject(dir); err == nil {
		return other
	}
	return &Project{Start: dir, Root: dir, Main: dir, Folders: []string{dir}}
}

// Trail returns the repository that a hook records into, or "", for an agent that is started from this shell.
func (p *Project) Trail(h Hook) string {
	switch named := cmp.Or(h.Flag("--data-dir"), os.Getenv("DSM_DATA_DIR")); {
	case named == "":
		return trailFrom(p.Start)
	case filepath.IsAbs(named):
		return named
	default:
		return filepath.Join(p.Start, named)
	}
}

func readHooks(path string) ([]Hook, error) {
	data, err := readIfThere(path)
	if err != nil || !bytes.Contains(data, []byte(" hook")) {
		return nil, err
	}
	hooks, err := hooksIn(data)
	if err != nil {
		return nil, fault.Invalid("%s is not valid JSON: %s", Shown(path), strings.TrimPrefix(err.Error(), "hujson: ")).
			WithHint("mend it with: %s", EditLine(path))
	}
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	for i := range hooks {
		hooks[i].Path, hooks[i].Written = path, info.ModTime()
	}
	return hooks, nil
}

// hooksIn finds dsm's commands in settings. It passes over whatever has another form.
func hooksIn(data []byte) (hooks []Hook, err error) {
	var settings struct {
		Hooks map[string][]struct {
			Command string    `json:"command"` // Cursor has no groups
			Matcher *string   `json:"matcher"`
			Hooks   []handler `json:"hooks"`
		} `json:"hooks"`
	}
	if err := decodeSettings(data, &settings); err != nil {
		return nil, err
	}
	for _, event := range slices.Sorted(maps.Keys(settings.Hooks)) {
		for g, group := range settings.Hooks[event] {
			for i, h := range append(group.Hooks, handler{Command: group.Command}) {
				h.event, h.matcher, h.group, h.index = event, group.Matcher, g, i
				if known := slices.IndexFunc(hooks, func(hook Hook) bool { return hook.line == h.Command }); known >= 0 {
					hooks[known].handlers = append(hooks[known].handlers, h)
				} else if command, found := parseCommand(h.Command); found {
					hooks = append(hooks, Hook{Command: command, line: h.Command, handlers: []handler{h}})
				}
			}
		}
	}
	return hooks, nil
}

// decodeSettings reads JSON with comments, and skips members of an unexpected type.
func decodeSettings(data []byte, into any) error {
	plain, err := hujson.Standardize(slices.Clone(input.TrimMark(data)))
	if err == nil {
		err = json.Unmarshal(plain, into)
	}
	if _, isType := errors.AsType[*json.UnmarshalTypeError](err); isType {
		return nil
	}
	return err
}
