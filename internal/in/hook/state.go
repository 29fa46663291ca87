package hook

import (
	"bytes"
	"encoding/json"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/engine/local"
	"github.com/dsmlog/dsm/internal/in/transcript"
)

const (
	// stateWait outlasts another hook that waits for a stuck writer.
	stateWait = 2 * time.Second
	// stateLife is how long the state of an idle session is kept.
	stateLife = 60 * 24 * time.Hour
)

// state is what one hook process leaves for the next of its session, in the user's
// configuration folder. It holds places and IDs, and nothing that was said or done.
// It is not synced: if it is lost, the transcripts are read again, and what the
// trail has already is dropped.
type state struct {
	// These four let [CatchUp] stand in for an event of the session.
	Session  string `json:"session"`
	Main     string `json:"transcript"`
	Dir      string `json:"cwd"`
	Visiting bool   `json:"visiting,omitempty"`
	Ended    bool   `json:"ended,omitempty"`

	Cursors map[string]*transcript.Cursor `json:"cursors,omitempty"`
	// Replies are how far the model calls have been read.
	Replies map[string]*transcript.Cursor `json:"replies,omitempty"`
	// Parents has the ID of the call that started each sub-agent, by its transcript.
	Parents map[string]string `json:"parents,omitempty"`
	// NotBefore leaves out the calls that the session took over from its past.
	NotBefore time.Time `json:"not_before,omitzero"`
	// Paused are the calls that go on in the background or are held, by ID.
	Paused map[string]pause `json:"paused,omitempty"`
	// Inner maps Codex's shell commands that are patches to the ID under which the
	// patch is an action too, or to "".
	Inner map[string]string `json:"inner,omitempty"`
	// Sightings give Gemini's events their IDs.
	Sightings []*sighting `json:"sightings,omitempty"`

	// file is nil if the state cannot be kept.
	file   *os.File
	lock   *disk.Lock
	loaded []byte
	isNew  bool
}

type pause struct {
	// Task is the agent's name for the work in the background.
	Task  string    `json:"task,omitempty"`
	Since time.Time `json:"since,omitzero"`
	// Held says that dsm's policy stopped the call, which the agent reports as a denial.
	Held bool `json:"held,omitempty"`
}

// loadState returns a session's state, locked until it is saved, so that hooks which
// run at once see each other's work. Any failure gives one that starts afresh.
func loadState(target record.Options, agent, session string) *state {
	s := &state{isNew: true}
	dir, err := stateDir(target, agent)
	if err != nil || session == "" {
		return s
	}
	name := local.HashedName(session)
	if _, err := os.Lstat(filepath.Join(dir, name)); err != nil {
		removeIdle(filepath.Dir(dir))
		_ = os.MkdirAll(dir, 0o700) // opening the file tells
	}
	if s.file, err = disk.OpenRegular(filepath.Join(dir, name), os.O_RDWR|os.O_CREATE, 0o600); err != nil {
		return s
	}
	s.lock = disk.NewLock(disk.Dir(dir), name)
	locked := s.lock.Acquire(true, stateWait) == nil
	s.loaded, _ = io.ReadAll(s.file)
	if read := parseState(s.loaded); read != nil {
		read.file, read.lock, read.loaded = s.file, s.lock, s.loaded
		s = read
	}
	if !locked {
		s.close()
	}
	return s
}

// stateDir returns the folder for the sessions of one agent that are recorded in one place.
func stateDir(target record.Options, agent string) (string, error) {
	dir, err := local.Dir()
	trail, _ := disk.RealPath(target.Dir) // a trail that cannot be named has one folder too
	return filepath.Join(dir, "sessions", local.HashedName(trail, target.Shard, agent)), err
}

// parseState returns nil for a torn file. One is overwritten in place, so the end of a longer one may follow.
func parseState(text []byte) *state {
	s := new(state)
	if json.NewDecoder(bytes.NewReader(text)).Decode(s) != nil {
		return nil
	}
	maps.DeleteFunc(s.Cursors, func(_ string, at *transcript.Cursor) bool { return at == nil })
	s.Sightings = slices.DeleteFunc(s.Sightings, func(seen *sighting) bool { return seen == nil })
	return s
}

// unendedStates returns, unlocked, the states of the sessions that have had no last event.
func unendedStates(target record.Options, agent string) (states []*state) {
	dir, err := stateDir(target, agent)
	if err != nil || transcript.FormatOf(agent) == nil {
		return nil
	}
	entries, _ := os.ReadDir(dir) // there may be none yet
	for _, entry := range entries {
		text, _ := os.ReadFile(filepath.Join(dir, entry.Name()))
		if s := parseState(text); s != nil && !s.Ended && s.Main != "" {
			states = append(states, s)
		}
	}
	return states
}

func (s *state) hasUnread() bool {
	for path, at := range s.Cursors {
		if info, err := os.Stat(path); err == nil && (info.Size() != at.Offset || s.Replies[path] == nil || info.Size() != s.Replies[path].Offset) {
			return true
		}
	}
	return false
}

func removeIdle(root string) {
	folders, _ := os.ReadDir(root) // what stays only takes room
	for _, folder := range folders {
		dir := filepath.Join(root, folder.Name())
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > stateLife {
				_ = os.Remove(filepath.Join(dir, entry.Name()))
				_ = os.Remove(dir) // once it is empty
			}
		}
	}
}

// save writes the state and unlocks it. A nil state was never needed.
func (s *state) save() {
	if s == nil || s.file == nil {
		return
	}
	defer s.close()
	if text, err := json.Marshal(s); err == nil && !bytes.Equal(text, s.loaded) {
		if _, err := s.file.WriteAt(text, 0); err == nil && len(text) < len(s.loaded) {
			_ = s.file.Truncate(int64(len(text)))
		}
	}
}

func (s *state) close() {
	s.lock.Close()
	disk.Close(s.file)
	s.file = nil
}

func (s *state) cursor(path string) *transcript.Cursor {
	if s.Cursors[path] == nil {
		s.Cursors = withEntry(s.Cursors, path, new(transcript.Cursor))
	}
	return s.Cursors[path]
}

// awaits reports whether a transcript has asked for a call and not yet ended it.
func (s *state) awaits(path, id string) bool {
	return s.Cursors[path] != nil && slices.ContainsFunc(s.Cursors[path].Open, func(open transcript.OpenCall) bool { return open.ID == id })
}

func (s *state) pause(id string, p pause) { s.Paused = withEntry(s.Paused, id, p) }

func withEntry[V any](m map[string]V, key string, value V) map[string]V {
	if m == nil {
		m = map[string]V{}
	}
	m[key] = value
	return m
}
