package local

import (
	"bytes"
	"encoding/json"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"time"

	"github.com/dsmlog/dsm/internal/base/disk"
)

// ScrubSessions takes out of the hooks' notes on sessions the names that holds picks: a
// session's ID, folder or transcript. It returns the notes that still have one. No note is
// removed, for a hook would then read the transcript again, and record anew what was erased.
func ScrubSessions(holds func(text string) bool, wait time.Duration, apply bool) (left []string, err error) {
	root, err := Dir()
	if err != nil {
		return nil, nil // then none was kept
	}
	for _, name := range disk.Glob(filepath.Join(root, "sessions"), filepath.Join("*", "*")) {
		if text, _ := os.ReadFile(name); holds(string(text)) {
			clean, failure := scrubSession(name, holds, wait, apply)
			if err = errors.Join(err, failure); !clean {
				left = append(left, name)
			}
		}
	}
	return left, err
}

// scrubSession writes in place, as the hooks do, since the file is its own lock.
func scrubSession(name string, holds func(string) bool, wait time.Duration, apply bool) (clean bool, err error) {
	lock := disk.NewLock(disk.Dir(filepath.Dir(name)), filepath.Base(name))
	defer lock.Close()
	if err := lock.Acquire(true, wait); err != nil {
		return false, err
	}
	text, err := os.ReadFile(name)
	if err != nil {
		return false, err
	}
	members := map[string]json.RawMessage{}
	_ = json.NewDecoder(bytes.NewReader(text)).Decode(&members) // a torn note counts as none
	maps.DeleteFunc(members, func(_ string, value json.RawMessage) bool { return value[0] == '"' && holds(string(value)) })
	if text, err = json.Marshal(members); err == nil && apply {
		err = os.WriteFile(name, text, 0o600)
	}
	return err == nil && !holds(string(text)), err
}
