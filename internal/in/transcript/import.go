package transcript

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/in/worktree"
)

// How long a transcript must have stood still.
const (
	// replyIdle ends a reply that has no sign of its end.
	replyIdle = 10 * time.Minute
	// sessionIdle ends a session and its open calls. A person may take a night to approve one.
	sessionIdle = 24 * time.Hour
)

const noEnd = "the transcript has no end for this call"

// Report says what an import did.
type Report struct {
	Transcripts int `json:"transcripts"`
	Sessions    int `json:"sessions"`
	record.Tally
	// NotUnderstood counts the lines that are unreadable, undated, cut short or of an unknown kind.
	NotUnderstood int `json:"lines_not_understood"`
	// Troubles has the transcripts that were not taken whole.
	Troubles []Trouble `json:"troubles"`
}

// Trouble is what was left of one transcript.
type Trouble struct {
	Path string `json:"path"`
	// Unreadable counts the lines that are no JSON object or are past [MaxLine]. The first is at byte UnreadableAt.
	Unreadable   int   `json:"unreadable,omitempty"`
	UnreadableAt int64 `json:"unreadable_at,omitempty"`
	// Unknown counts the lines of each kind that this version does not know.
	Unknown map[string]int `json:"unknown,omitempty"`
	// Undated counts the lines whose time cannot be read.
	Undated int `json:"undated,omitempty"`
	// Cut says that the last line is unfinished, and Growing that the last reply is.
	Cut     bool `json:"cut,omitempty"`
	Growing bool `json:"growing,omitempty"`
	// Error is why the rest could not be read.
	Error string `json:"error,omitempty"`
}

// batch is what one commit takes.
type batch struct {
	answers []record.Answered
	events  []record.Told
	// read is how many bytes of all transcripts lie before its end.
	read int64
}

// Import records what the trail lacks of some transcripts. progress is told of the bytes
// read. What was recorded before an error stays, and another import goes on from there.
func Import(ctx context.Context, recorder *record.Recorder, heads []Head, progress func(done, total uint64)) (Report, error) {
	writer, err := recorder.Importer(ctx)
	if err != nil {
		return Report{}, err
	}
	files, total := inOrder(heads)
	group, ctx := errgroup.WithContext(ctx)
	batches := make(chan batch)
	m := &importer{ctx: ctx, origins: writer.Origins, out: batches, sessions: map[string]bool{}}
	m.Troubles, m.changes = []Trouble{}, &worktree.Reporter{Trail: recorder.Options().Dir}
	defer m.changes.Close()
	group.Go(func() error { // one batch is read while another is redacted, and a third written
		defer close(batches)
		return m.sendAll(files)
	})
	group.Go(func() error {
		written := make(chan error, 1)
		written <- nil
		for b := range batches {
			stretch, read := writer.Prepare(b.answers, b.events), b.read
			if err := <-written; err != nil {
				return err
			}
			go func() {
				err := writer.Write(stretch)
				if err == nil {
					progress(uint64(read), uint64(total))
				}
				written <- err
			}()
		}
		return <-written
	})
	err = group.Wait()
	m.Tally, m.Sessions = writer.Tally, len(m.sessions)
	return m.Report, err
}

// file is a transcript as it was when the import began.
type file struct {
	Head
	size    int64
	written time.Time
}

// inOrder puts a session's files together, its own first, and a session before its forks.
func inOrder(heads []Head) (files []file, total int64) {
	first := map[string]file{}
	for _, h := range heads {
		f := file{Head: h, written: time.Now()}
		if info, err := os.Stat(h.Path); err == nil { // else reading it tells
			f.size, f.written = info.Size(), info.ModTime()
		}
		if known, seen := first[h.Session]; !seen || f.Start.Before(known.Start) {
			first[h.Session] = f
		}
		files, total = append(files, f), total+f.size
	}
	slices.SortFunc(files, func(a, b file) int {
		x, y := first[a.Session], first[b.Session]
		return cmp.Or(x.Start.Compare(y.Start), x.written.Compare(y.written), cmp.Compare(a.Session, b.Session), a.Start.Compare(b.Start), cmp.Compare(a.Path, b.Path))
	})
	return files, total
}

// importer is the side of an import that reads.
type importer struct {
	Report
	ctx      context.Context
	origins  *record.Origins
	out      chan<- batch
	sessions map[string]bool

	changes *worktree.Reporter

	// next is being filled, with so many bytes.
	next batch
	held int
	// latest is the time of the last thing in the session being read, and zero before its first.
	latest time.Time
}

func (m *importer) sendAll(files []file) error {
	idle, hasOwn := true, false
	for i, f := range files {
		thread := Thread{Labels: record.Labels{SessionID: f.Session, Source: f.Format.Agent}, Path: f.Path, Dir: f.Dir}
		if f.Thread != "" {
			thread.Parent = f.Format.Starter(f.Path)
		}
		if err := m.send(f, thread); err != nil {
			return err
		}
		idle, hasOwn = idle && time.Since(f.written) > sessionIdle, hasOwn || !f.Child
		if i+1 < len(files) && files[i+1].Session == f.Session {
			continue
		}
		if idle && hasOwn && !m.latest.IsZero() { // a sub-agent's file alone does not show that its session is over
			thread.Parent = ""
			m.next.events = append(m.next.events, thread.told(shape.TypeEnd, "", "", m.latest, jsonx.Object{}.WithText("reason", "the transcript ends here")))
		}
		idle, hasOwn, m.latest = true, false, time.Time{}
	}
	return m.flush()
}

// send fails only if the import is called off. A file's own trouble goes into the report.
func (m *importer) send(f file, thread Thread) error {
	trouble, before := Trouble{Path: f.Path}, m.next.read
	defer func() { m.next.read = before + f.size; m.note(trouble) }()
	r, err := f.Format.Open(f.Path, new(Cursor), Calls|Talk|Edits)
	if err != nil {
		trouble.Error = err.Error()
		return nil
	}
	defer r.Close()
	r.place, r.own, r.session, r.latest = m.origins.Session, f.Session, f.Session, f.Start
	for more := true; more; {
		news, err := r.Next()
		if more = news.More && err == nil; err != nil {
			trouble.Error = err.Error()
		}
		trouble.add(news)
		m.add(f, thread, news)
		if m.held, m.next.read = m.held+r.held, before+min(r.cursor.Offset, f.size); m.held > maxNews {
			if err := m.flush(); err != nil {
				return err
			}
		}
	}
	rest := Busy
	if time.Since(f.written) > replyIdle {
		rest = Idle
	}
	var news News
	if news, trouble.Growing = r.Finish(rest); time.Since(f.written) > sessionIdle {
		for _, call := range r.openCalls() {
			call.End = End{Outcome: shape.Unknown, Ended: r.latest, Result: jsonx.Object{}.WithText("reason", noEnd)}
			if call.Session == f.Session { // a fork may have copied it before its end
				news.Calls = append(news.Calls, call)
			}
		}
	}
	m.add(f, thread, news)
	return m.ctx.Err()
}

func (m *importer) add(f file, thread Thread, news News) {
	began, first := !m.latest.IsZero(), time.Time{}
	saw := func(session string, times ...time.Time) {
		m.sessions[session] = true
		for _, at := range times {
			if session == f.Session && !at.IsZero() {
				first, m.latest = earlier(cmp.Or(first, at), at), later(m.latest, at)
			}
		}
	}
	tell := func(event record.Told) {
		saw(event.SessionID, event.At)
		m.next.events = append(m.next.events, event)
	}
	for _, prompt := range news.Prompts {
		if !f.Child {
			tell(thread.prompt(prompt))
		}
	}
	for _, reply := range news.Replies {
		tell(thread.Reply(reply))
	}
	for _, failure := range news.Failures {
		if failure.session == f.Session { // a fork's copy of one has lost its ID
			tell(thread.Failure(failure))
		}
	}
	for _, call := range news.Calls {
		answer := thread.answered(call)
		saw(answer.Action.SessionID, call.Asked, call.Ended)
		for i, edit := range call.Edits {
			call.Edits[i].Path, call.Edits[i].From = within(answer.Action.Dir, edit.Path), within(answer.Action.Dir, edit.From)
		}
		answer.Changes = m.changes.Changes(m.ctx, f.Dir, call.Edits...)
		m.next.answers = append(m.next.answers, answer)
	}
	if thread.Parent = ""; !began && !first.IsZero() {
		m.next.events = append(m.next.events, thread.told(shape.TypeStart, "", "", first, jsonx.Object("{}").WithText("cwd", f.Dir)))
	}
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

func within(dir, path string) string {
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(dir, path)
}

func (m *importer) flush() error {
	select {
	case m.out <- m.next:
		m.next, m.held = batch{read: m.next.read}, 0
		return nil
	case <-m.ctx.Done():
		return m.ctx.Err()
	}
}

func (t *Trouble) add(news News) {
	if t.Unreadable == 0 {
		t.UnreadableAt = news.UnreadableAt
	}
	t.Unreadable, t.Undated, t.Cut = t.Unreadable+news.Unreadable, t.Undated+news.Undated, news.Unfinished
	for kind, lines := range news.Unknown {
		if t.Unknown == nil {
			t.Unknown = map[string]int{}
		}
		t.Unknown[kind] += lines
	}
}

func (m *importer) note(t Trouble) {
	lines := t.Unreadable + t.Undated
	for _, n := range t.Unknown {
		lines += n
	}
	if t.Cut {
		lines++
	}
	if m.Transcripts, m.NotUnderstood = m.Transcripts+1, m.NotUnderstood+lines; lines > 0 || t.Growing || t.Error != "" {
		m.Troubles = append(m.Troubles, t)
	}
}

// Notes returns a sentence for each part of the trouble. They quote the file, so they are not safe to print as they are.
func (t Trouble) Notes() (notes []string) {
	add := func(when bool, format string, args ...any) {
		if when {
			notes = append(notes, fmt.Sprintf(format, args...))
		}
	}
	add(t.Unreadable > 0, "lines that are not JSON objects, or are longer than %d MiB: %d, the first at byte %d", MaxLine>>20, t.Unreadable, t.UnreadableAt)
	for _, kind := range slices.Sorted(maps.Keys(t.Unknown)) {
		add(true, "lines of a kind that this version of dsm does not know (%q): %d", kind, t.Unknown[kind])
	}
	add(t.Undated > 0, "lines whose time is not in RFC 3339's form, and which take that of the line before or else of the import: %d", t.Undated)
	add(t.Cut, "the last line is cut short")
	add(t.Growing, "the last reply is still being written; the next import takes it")
	add(t.Error != "", "%s", t.Error)
	return notes
}
