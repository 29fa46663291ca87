package worktree

import (
	"cmp"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/engine/local"
)

const (
	// After copyLife a watch is emptied, and after nameLife removed.
	copyLife = 24 * time.Hour
	nameLife = 30 * 24 * time.Hour
	// slowLife is how long a work tree is left alone once a look has run out of time.
	slowLife = 2 * time.Minute
)

// raw is text that need not be UTF-8.
type raw string

func (r raw) MarshalText() ([]byte, error) { return strconv.AppendQuote(nil, string(r)), nil }

func (r *raw) UnmarshalText(quoted []byte) error {
	text, err := strconv.Unquote(string(quoted))
	*r = raw(text)
	return err
}

// heading is what other calls need to know of a watch. It holds no arguments, since those
// may be the text of a file that git ignores.
type heading struct {
	Session, Source, Key, Thread string
	// Root is the project's, and Tree the folder under whose lock the call looks.
	Dir, Root, Tree raw
	Began           time.Time
	Scope           scope
	IsShell         bool
	// Paused means that the call goes on in the background. With NoSecrets, its arguments
	// taught the redactor nothing, so a diff can be made without them.
	Paused, NoSecrets bool

	name string
}

// watch is what the files were before a call. It is not synced, since a crash ends the call too.
type watch struct {
	heading
	look
}

type look struct {
	// Files are those that an edit names, or that differ from their tree's commit.
	Files []file
	Trees []tree
	// Lent are the changes that other calls have recorded meanwhile.
	Lent []loan
}

// loan spans the changes of one file. Its first version has no text.
type loan struct{ From, To file }

// folder holds a repository's watches. It is "" if there is no place for them.
type folder string

func folderOf(recorder *record.Recorder) folder {
	trail := recorder.Dir()
	if dir, err := local.WatchDir(trail); err == nil && trail != "" {
		return folder(dir)
	}
	return ""
}

func (f folder) path(name string) string {
	if f == "" {
		return ""
	}
	return filepath.Join(string(f), name)
}

func (f folder) lock(tree string, wait time.Duration) (*disk.Lock, error) {
	if f == "" {
		return nil, errors.New("there is no configuration folder in which to keep what the files were")
	}
	if err := os.MkdirAll(string(f), 0o700); err != nil {
		return nil, err
	}
	lock := disk.NewLock(disk.Dir(string(f)), local.HashedName(tree)+".lock")
	if err := lock.Acquire(true, wait); err != nil {
		lock.Close()
		return nil, err
	}
	return lock, nil
}

// save needs the tree's lock.
func (f folder) save(name string, w *watch) error {
	temp := f.path(name + ".new")
	out, err := os.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	encoder := json.NewEncoder(out)
	if err = cmp.Or(encoder.Encode(w.heading), encoder.Encode(w.look), out.Close()); err == nil {
		err = os.Rename(temp, f.path(name))
	}
	if err != nil {
		_ = os.Remove(temp) // or else it expires
	}
	return err
}

// load reads a watch, or only its heading. One that is there and cannot be read gives errLost.
func (f folder) load(name string, whole bool) (*watch, error) {
	in, err := os.Open(f.path(name))
	if err != nil {
		return nil, err
	}
	defer disk.Close(in)
	w, decoder := &watch{heading: heading{name: name}}, json.NewDecoder(in)
	if decoder.Decode(&w.heading) != nil || whole && decoder.Decode(&w.look) != nil {
		return nil, errLost
	}
	return w, nil
}

func (f folder) remove(name string) { _ = os.Remove(f.path(name)) } // or else it expires

func (f folder) headings() (all []heading) {
	entries, _ := os.ReadDir(string(f)) // there may be none yet
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) == "" {
			if w, err := f.load(entry.Name(), false); err == nil {
				all = append(all, w.heading)
			}
		}
	}
	return all
}

func (f folder) noteSlow(tree string) {
	_ = os.WriteFile(f.path(local.HashedName(tree)+".slow"), nil, 0o600)
}

func (f folder) isSlow(tree string) bool {
	info, err := os.Stat(f.path(local.HashedName(tree) + ".slow"))
	return err == nil && time.Since(info.ModTime()).Abs() < slowLife
}

// expire clears away what agents that were killed have left.
func (f folder) expire() {
	entries, _ := os.ReadDir(string(f)) // the next call tries again
	for _, entry := range entries {
		switch info, err := entry.Info(); {
		case err != nil:
		case time.Since(info.ModTime()) > nameLife:
			f.remove(entry.Name())
		case time.Since(info.ModTime()) > copyLife && info.Size() > 0:
			_ = os.Truncate(f.path(entry.Name()), 0)
		}
	}
}

// expireAll does so for every repository, since one may never be used again.
func (f folder) expireAll() {
	if f == "" {
		return
	}
	parent := filepath.Dir(string(f))
	entries, _ := os.ReadDir(parent)
	for _, entry := range entries {
		other := filepath.Join(parent, entry.Name())
		info, err := entry.Info()
		if folder(other).expire(); err == nil && time.Since(info.ModTime()) > nameLife {
			_ = os.Remove(other) // if it is empty
		}
	}
}
