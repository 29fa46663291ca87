package git

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"
)

// OnlyCommitted reports whether HEAD has come from a commit, or from "" for none, by
// plain commits alone. Those bring nothing into the work tree.
func (w *WorkTree) OnlyCommitted(ctx context.Context, from string) bool {
	moves, _ := w.records(ctx, nil, "log", "--walk-reflogs", "-z", "--no-show-signature", "--max-count=256", "--format=%H %gs", "HEAD", "--")
	for i, move := range moves {
		head, action, _ := strings.Cut(move, " ")
		stays := i+1 < len(moves) && strings.HasPrefix(moves[i+1], head) // to a new branch, say
		if head == from || from == "" && strings.HasPrefix(action, "commit (initial):") {
			return true
		} else if !stays && !strings.HasPrefix(action, "commit:") && !strings.HasPrefix(action, "commit (amend):") {
			return false
		}
	}
	return false
}

// Blobs shows each of some blobs to read, in order. It stops at one that is missing.
func (w *WorkTree) Blobs(ctx context.Context, ids []string, read func(i int, size int64, content io.Reader)) error {
	ctx, cancel := context.WithCancel(ctx)
	command := w.command(ctx, "cat-file", "--batch")
	command.Stdin = strings.NewReader(strings.Join(ids, "\n") + "\n")
	pipe, err := command.StdoutPipe()
	if err == nil {
		err = command.Start()
	}
	defer func() { cancel(); _ = command.Wait() }() // what it printed tells
	out := bufio.NewReaderSize(pipe, 64<<10)
	for i := 0; i < len(ids) && err == nil; i++ {
		var id string
		var size int64
		if _, err = fmt.Fscanf(out, "%s blob %d\n", &id, &size); err == nil {
			content := &io.LimitedReader{R: out, N: size}
			read(i, size, content)
			_, err = out.Discard(int(content.N) + 1)
		}
	}
	return err
}

// LastCommitted returns the last text that a file, named from the root, had in HEAD's
// history, or nil if there is none within the limit.
func (w *WorkTree) LastCommitted(ctx context.Context, name string, limit int64) []byte {
	text, _ := w.inLatest(ctx, "AMD", name, limit)
	return text
}

// FirstCommitted returns the text with which the file was added, and when. The time is zero if it never was.
func (w *WorkTree) FirstCommitted(ctx context.Context, name string, limit int64) ([]byte, time.Time) {
	return w.inLatest(ctx, "A", name, limit)
}

// inLatest looks at the latest commit that changed a file in one of some ways.
func (w *WorkTree) inLatest(ctx context.Context, ways, name string, limit int64) (text []byte, at time.Time) {
	records, _ := w.records(ctx, nil, "--literal-pathspecs", "log", "-z", "--max-count=1", "--no-show-signature", "--format=%ct", "--root",
		"--raw", "--no-abbrev", "--no-renames", "--no-follow", "--no-merges", "--diff-filter="+ways, "HEAD", "--", name)
	f := strings.Fields(strings.Join(records, " ")) // TIME :MODE MODE BLOB BLOB STATUS
	if len(f) < 6 {
		return nil, at
	} else if f[2] == NoMode {
		f[4] = f[3]
	}
	_ = w.Blobs(ctx, f[4:5], func(_ int, size int64, content io.Reader) {
		if size <= limit {
			text, _ = io.ReadAll(content)
		}
	})
	seconds, _ := strconv.ParseInt(f[0], 10, 64)
	return text, time.Unix(seconds, 0)
}
