package capture

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/dsmlog/dsm/internal/disk"
	"github.com/dsmlog/dsm/internal/fault"
	"github.com/dsmlog/dsm/internal/store"
	"github.com/dsmlog/dsm/objects"
)

const (
	noteTime = "20060102T150405.000000Z"
	// maxReasons bounds the different errors that a gap lists.
	maxReasons = 8
)

// Gaps remembers the events that one shard has missed, until a "gap" entry says so.
//
// A hook's process ends at once and the repository is out of reach, so each
// loss is a file in the user's configuration directory. Its name has the time,
// since a full disk may still take an empty file. It holds the error and
// nothing that was captured. It is safe for concurrent use.
type Gaps struct {
	shard string
	dir   string // "" if the user has no such directory

	mu sync.Mutex
	// unfiled are the losses for which no file could be made either.
	unfiled Gap
}

// GapType is the type of the entry that says what was missed.
const GapType = "gap"

// Gap is its content.
type Gap struct {
	Lost    int       `json:"lost"`
	First   time.Time `json:"first"`
	Last    time.Time `json:"last"`
	Reasons []string  `json:"reasons"`
}

func (g *Gap) add(at time.Time, reason string) {
	if g.Lost++; g.Lost == 1 || at.Before(g.First) {
		g.First = at
	}
	if at.After(g.Last) {
		g.Last = at
	}
	if reason = cmp.Or(reason, "unknown"); len(g.Reasons) < maxReasons && !slices.Contains(g.Reasons, reason) {
		g.Reasons = append(g.Reasons, reason)
	}
}

// NewGaps returns the gaps of a shard of the repository in dir.
func NewGaps(dir, shard string) *Gaps {
	g := &Gaps{shard: shard}
	config, noConfig := os.UserConfigDir()
	if dir, err := filepath.Abs(dir); err == nil && noConfig == nil {
		name := objects.Sum([]byte(dir + "\x00" + shard))
		g.dir = filepath.Join(config, "dsm", "gaps", fmt.Sprintf("%x", name[:16]))
	}
	return g
}

// Note remembers that an event of some type was lost.
func (g *Gaps) Note(kind string, cause error) {
	now, reason := time.Now().UTC().Truncate(time.Microsecond), fmt.Sprintf("%.64s: %.512s", kind, cause)
	// The second try is for a directory that Report has just removed.
	for try := 0; try < 2 && g.dir != "" && os.MkdirAll(g.dir, 0o700) == nil; try++ {
		name := filepath.Join(g.dir, now.Format(noteTime)+"-"+rand.Text())
		if file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600); err == nil {
			_, _ = file.WriteString(reason) // the name alone will do
			disk.Close(file)
			return
		}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.unfiled.add(now, reason)
}

// Report appends a gap if one is due. Call it before each write.
func (g *Gaps) Report(s *store.Store) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if _, err := os.Lstat(g.dir); err != nil && g.unfiled.Lost == 0 {
		return nil
	}
	// Whoever holds the lock reports the notes, so that each is counted once.
	lock := disk.NewLock(disk.Dir(filepath.Dir(g.dir)), filepath.Base(g.dir)+".lock")
	defer lock.Close()
	missed, notes := g.unfiled, []string(nil)
	missed.Reasons = slices.Clone(missed.Reasons)
	if g.dir != "" && lock.Acquire(true, time.Second) == nil {
		notes = g.read(&missed)
	}
	if missed.Lost == 0 {
		return nil
	}
	body, err := store.Marshal(missed, nil)
	if err == nil {
		_, err = s.Append(g.shard, store.Event{Type: GapType, Source: "dsm", Body: body})
	}
	if errors.Is(err, fault.ErrRefused) { // a draining shard takes results and no gap
		return nil
	} else if err != nil {
		return err
	}
	g.unfiled = Gap{}
	for _, name := range notes {
		_ = os.Remove(name) // at worst it is reported twice
	}
	_ = os.Remove(g.dir) // fails if a note came meanwhile
	return nil
}

// read adds the notes to missed and returns their files.
func (g *Gaps) read(missed *Gap) (files []string) {
	entries, _ := os.ReadDir(g.dir) // what cannot be listed waits for the next write
	for _, entry := range entries {
		stamp, _, _ := strings.Cut(entry.Name(), "-")
		if at, err := time.Parse(noteTime, stamp); err == nil {
			name := filepath.Join(g.dir, entry.Name())
			var reason []byte
			if len(missed.Reasons) < maxReasons {
				reason, _ = os.ReadFile(name)
			}
			missed.add(at, string(reason))
			files = append(files, name)
		}
	}
	return files
}
