package spool

import (
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/engine/local"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

const (
	noteSuffix = ".lost"
	noteTime   = "20060102T150405.000000Z"
	// maxNotes is how many notes gather before they are folded into one.
	maxNotes = 32
	// maxNamedSession is the longest session ID that fits a file's name.
	maxNamedSession = 80
)

// Lose leaves a note of a gap. The note's name has the time, the count and a
// session, since a full disk may still take an empty file.
func (q *Queue) Lose(g shape.Gap) error {
	name := noteName(g)
	if q.create(name, func(w io.Writer) error { return json.NewEncoder(w).Encode(g) }) != nil {
		return os.WriteFile(filepath.Join(q.dir, name), nil, 0o600)
	}
	q.fold()
	return nil
}

func noteName(g shape.Gap) string {
	var session []byte
	if len(g.Sessions) > 0 && len(g.Sessions[0]) <= maxNamedSession {
		session = []byte(g.Sessions[0])
	}
	return fmt.Sprintf("%s-%s-%d-%x%s", g.First.UTC().Format(noteTime), rand.Text(), g.Lost, session, noteSuffix)
}

// fold keeps the notes few. At worst a crash has some counted twice.
func (q *Queue) fold() {
	if l, _ := q.List(); len(l.notes) <= maxNotes {
		return
	}
	lock, err := q.Lock(0)
	if err != nil {
		return
	}
	defer lock.Close()
	l, _ := q.List()
	if all := l.Gap(); all.Lost > 0 && q.create(noteName(all), func(w io.Writer) error { return json.NewEncoder(w).Encode(all) }) == nil {
		_ = q.Forget(l)
	}
}

// Gap sums up the notes.
func (l Listing) Gap() (all shape.Gap) {
	for _, path := range l.notes {
		all.Join(readNote(path))
	}
	return all
}

func readNote(path string) (g shape.Gap) {
	text, _ := os.ReadFile(path) // the name alone will do
	if json.Unmarshal(text, &g) == nil && g.Lost > 0 {
		return g
	}
	fields := strings.Split(strings.TrimSuffix(filepath.Base(path), noteSuffix), "-")
	at, err := time.Parse(noteTime, fields[0])
	if err != nil {
		return shape.Gap{}
	} else if len(fields) < 4 { // the first release's, which holds the reason
		return shape.Loss(at, "", string(text))
	}
	session, _ := hex.DecodeString(fields[3])
	g = shape.Loss(at, string(session), "")
	_, _ = fmt.Sscan(fields[2], &g.Lost)
	return g
}

// Forget removes the notes of a listing. The caller holds the queue's lock.
func (q *Queue) Forget(l Listing) error {
	err := q.remove(l.notes)
	_ = os.Remove(q.oldNotes) // it is seldom there
	return err
}

func oldNotesDir(repoDir, shard string) string {
	root, noRoot := local.Dir()
	dir, err := disk.Abs(repoDir)
	if err != nil || noRoot != nil {
		return ""
	}
	name := objects.Sum([]byte(dir + "\x00" + shard))
	return filepath.Join(root, "gaps", hex.EncodeToString(name[:16]))
}
