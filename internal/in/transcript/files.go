package transcript

import (
	"bytes"
	"cmp"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/jsonx"
)

// headLines of a file are looked at to tell whose it is.
const headLines = 64

// Head says whose a transcript is.
type Head struct {
	Format *Format
	Path   string
	// Session is the one that hooks would name, and Dir the folder that it began in.
	Session, Dir string
	Start        time.Time
	// Child says that no person speaks in it. Thread is then the sub-agent's ID, if it is one's.
	Child  bool
	Thread string
	// From is the thread that Codex started or forked it from.
	From string
}

// Identify reads the start of a file, and reports whether it is a transcript.
func Identify(path string) (h Head, ok bool) {
	h.Path = path
	lines := 0
	eachLine(path, func(text []byte, _ int64) bool {
		fields := fieldsOf(text)
		for _, f := range formats {
			if (h.Format == nil || h.Format == f) && f.identify(fields, &h) {
				h.Format, h.Start = f, cmp.Or(h.Start, timeOf(fields, "timestamp"))
			}
		}
		lines++
		return lines < headLines && (h.Session == "" || h.Dir == "" || h.Start.IsZero())
	})
	h.Session = cmp.Or(h.Session, stem(path))
	return h, h.Format != nil
}

func stem(path string) string {
	name, _, _ := strings.Cut(filepath.Base(path), ".json")
	return name
}

// Project is the folders whose sessions are looked for.
type Project struct {
	Folders []string
	Holds   func(dir string) bool
}

// Candidates returns the transcripts under the agent's home that may be the
// project's, if they began after some time. Codex's include those of sub-agents.
func (f *Format) Candidates(home string, p Project, after time.Time) []string {
	return f.candidates(home, p, after)
}

// Find returns all of the project's transcripts under the agent's home.
func (f *Format) Find(home string, p Project) (heads []Head) {
	for _, path := range f.candidates(home, p, time.Time{}) {
		if h, ok := Identify(path); ok && h.Dir != "" && p.Holds(h.Dir) {
			heads = append(heads, h.withChildren()...)
		}
	}
	return heads
}

func (h Head) withChildren() []Head {
	heads := []Head{h}
	for _, path := range append(h.Format.Children(h.Path, h.Session), h.Format.SideCalls(h.Path)...) {
		if child, ok := Identify(path); ok && !h.Child {
			heads = append(heads, child)
		}
	}
	return heads
}

// Found is what lies at a path.
type Found struct {
	Heads []Head
	// Others are the files that are named like transcripts, and cannot be read as such.
	Others []string
}

// Under returns the transcripts in a folder and below it, or a file with those of its
// sub-agents that lie beside it.
func Under(path string) (found Found, err error) {
	if path, err = filepath.Abs(path); err != nil {
		return found, err
	}
	if h, ok := Identify(path); ok {
		return Found{Heads: h.withChildren()}, nil
	}
	// The separator has a link to a folder followed, and a file fail.
	root := path + string(filepath.Separator)
	err = filepath.WalkDir(root, func(name string, entry fs.DirEntry, err error) error {
		if err != nil && name != root {
			found.Others = append(found.Others, name)
		}
		if err != nil || entry.IsDir() || !mayBeTranscript(entry.Name()) {
			return nil //nolint:nilerr // the rest can be read
		}
		if h, ok := Identify(name); ok {
			found.Heads = append(found.Heads, h)
		} else {
			found.Others = append(found.Others, name)
		}
		return nil
	})
	return found, err
}

// mayBeTranscript also takes the whole JSON files of older versions of Gemini CLI, so that they are named as unread.
func mayBeTranscript(name string) bool {
	return strings.HasSuffix(name, ".jsonl") || name == claudeSideCalls || strings.HasPrefix(name, "session-") && strings.HasSuffix(name, ".json")
}

// Children returns the transcripts of a session's sub-agents that lie beside its own.
func (f *Format) Children(path, session string) (paths []string) {
	if f.children == nil {
		return nil
	}
	dir, prefix := f.children(path, session)
	return disk.Glob(dir, prefix+"*.jsonl")
}

// Child returns the transcript of the sub-agent with an ID, or "" if the agent's
// hooks name that file themselves.
func (f *Format) Child(path, session, id string) string {
	if f.children == nil {
		return ""
	}
	dir, prefix := f.children(path, session)
	return filepath.Join(dir, prefix+filepath.Base(id)+".jsonl")
}

// SideCalls returns the file of the calls that the agent made for itself, as to compact the history, if it keeps one.
func (f *Format) SideCalls(path string) []string {
	if f != &claudeFormat {
		return nil
	}
	dir, _ := f.children(path, "")
	return []string{filepath.Join(dir, "model-calls", claudeSideCalls)}
}

// Starter returns the ID of the call that started the sub-agent of a transcript, or "".
func (f *Format) Starter(path string) string {
	if meta, err := os.ReadFile(strings.TrimSuffix(path, ".jsonl") + ".meta.json"); err == nil && fieldsOf(meta).Has("toolUseId") {
		return fieldsOf(meta).Text("toolUseId")
	}
	h, _ := Identify(path)
	if h.Format != f || h.Thread == "" {
		return ""
	}
	starter, open := f.searchParent(h)
	if starter != "" || len(open) == 0 {
		return starter
	}
	// The call has yet to name its sub-agent, whose first message holds the task.
	if len(open) > 1 {
		task := f.firstMessage(path)
		open = slices.DeleteFunc(open, func(call Call) bool {
			asked := orElse(jsonx.FieldsOf(call.Args), "prompt", "message")
			return !strings.Contains(task, textOf(asked))
		})
	}
	if len(open) != 1 {
		return ""
	}
	return open[0].ID
}

// searchParent returns the call that names a sub-agent, or else the delegating calls
// that had been asked for when it began and have named none.
func (f *Format) searchParent(child Head) (starter string, open []Call) {
	words := append([]string{child.Thread}, f.delegates...)
	eachLine(f.parent(child), func(text []byte, _ int64) bool {
		if !slices.ContainsFunc(words, func(word string) bool { return bytes.Contains(text, []byte(`"`+word+`"`)) }) {
			return true
		}
		fields := fieldsOf(text)
		said := &line{want: Calls}
		f.parse(fields, said)
		for _, call := range said.asked {
			known := slices.ContainsFunc(open, func(other Call) bool { return other.ID == call.ID })
			if slices.Contains(f.delegates, call.Name) && !known && !timeOf(fields, "timestamp").After(child.Start) {
				open = append(open, Call{ID: call.ID, Args: bytes.Clone(call.Args)})
			}
		}
		for _, end := range said.ends {
			if open = slices.DeleteFunc(open, func(call Call) bool { return call.ID == end.id }); end.child == child.Thread {
				starter = end.id
			}
		}
		return starter == ""
	})
	return starter, open
}

func (f *Format) firstMessage(path string) (message string) {
	eachLine(path, func(text []byte, _ int64) bool {
		said := &line{want: Talk}
		if f.parse(fieldsOf(text), said); said.prompt != nil {
			message = said.prompt.Text
		}
		return said.prompt == nil && said.piece == nil
	})
	return message
}
