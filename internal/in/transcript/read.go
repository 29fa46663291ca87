package transcript

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/base/input"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/format/shape"
)

const (
	// MaxLine is the size past which a line is unreadable.
	MaxLine = 64 << 20
	// maxNews is about how much one reading holds of calls and their results.
	maxNews = 8 << 20
	// maxOpen bounds a cursor. The calls that have been open longest are dropped.
	maxOpen = 1024
	// seamBytes before a cursor show whether the file is still the one that was read.
	seamBytes = 256
)

// Cursor is how far a transcript has been read. It holds none of its content, so
// it can be kept where neither redaction nor erasure reaches.
type Cursor struct {
	Offset int64  `json:"offset"`
	Seam   uint32 `json:"seam"`
	// Known says that some record was of a known kind.
	Known bool       `json:"known,omitempty"`
	Open  []OpenCall `json:"open,omitempty"`
	// Turn is the ID of the latest, where an error's own record lacks it.
	Turn string `json:"turn,omitempty"`
}

// OpenCall is a call that has not ended, and where the line is that asks for it.
type OpenCall struct {
	ID   string `json:"id"`
	At   int64  `json:"at"`
	Size int    `json:"size"`
}

// News is what came after a cursor.
type News struct {
	// Calls are those that were asked for, paused or ended, each once, as they stand now.
	Calls    []Call
	Failures []Failure
	// Unreadable counts the lines that are no JSON object or are past [MaxLine].
	// The first is at the offset UnreadableAt.
	Unreadable   int
	UnreadableAt int64
	// Unfinished says that the file ends inside a line.
	Unfinished bool
	// More says that the reading stopped before the end, to bound its memory.
	More bool
}

// reading is one pass over a file.
type reading struct {
	News
	format *Format
	file   *os.File
	cursor *Cursor
	// index finds a call in Calls.
	index map[string]int
	held  int
}

func (f *Format) open(path string, cursor *Cursor) (*reading, error) {
	if info, err := os.Stat(path); err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() { // a named pipe would block
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	r := &reading{format: f, file: file, cursor: cursor, index: map[string]int{}}
	if seam, whole := r.seam(); !whole || seam != cursor.Seam {
		*cursor = Cursor{}
	}
	return r, nil
}

func (r *reading) seam() (sum uint32, whole bool) {
	before := make([]byte, min(r.cursor.Offset, seamBytes))
	_, err := r.file.ReadAt(before, r.cursor.Offset-int64(len(before)))
	return crc32.ChecksumIEEE(before), err == nil
}

// Read returns what is new in a transcript, and moves the cursor past it. A file
// that was cut or replaced is read from its start.
func (f *Format) Read(path string, cursor *Cursor) (News, error) {
	r, err := f.open(path, cursor)
	if err != nil {
		return News{}, err
	}
	defer r.file.Close()
	in := bufio.NewReaderSize(io.NewSectionReader(r.file, cursor.Offset, 1<<62), 32<<10)
	var buffer []byte
	for err == nil && !r.More {
		var size int64
		if buffer, size, err = readLine(in, buffer[:0]); err == nil {
			r.take(buffer, size)
			cursor.Offset, r.More = cursor.Offset+size, r.held > maxNews
		} else {
			r.Unfinished = size > 0
		}
	}
	if cursor.Seam, _ = r.seam(); errors.Is(err, io.EOF) {
		err = nil
	}
	return r.News, err
}

// readLine appends a line to buffer, but not much more than [MaxLine] of it.
func readLine(in *bufio.Reader, buffer []byte) (line []byte, size int64, err error) {
	for err = bufio.ErrBufferFull; errors.Is(err, bufio.ErrBufferFull); {
		var part []byte
		part, err = in.ReadSlice('\n')
		if size += int64(len(part)); size <= MaxLine {
			buffer = append(buffer, part...)
		}
	}
	return buffer, size, err
}

func (r *reading) parse(line []byte) (said record, readable bool) {
	fields := jsonx.FieldsOf(input.TrimMark(line))
	if r.format.parse(fields, &said) {
		r.cursor.Known = true
	}
	said.time, _ = time.Parse(time.RFC3339, fields.Text("timestamp")) // else it is zero
	return said, fields != nil || len(bytes.TrimSpace(line)) == 0
}

func (r *reading) take(line []byte, size int64) {
	said, readable := r.parse(line)
	if !readable || size > MaxLine {
		if r.Unreadable++; r.Unreadable == 1 {
			r.UnreadableAt = r.cursor.Offset
		}
		return
	}
	for _, call := range said.asked {
		if _, told := r.index[call.ID]; call.ID != "" && !told && r.openAt(call.ID) < 0 {
			call.Asked = said.time
			r.tell(call)
			r.cursor.Open = append(r.cursor.Open[max(0, len(r.cursor.Open)-maxOpen+1):], OpenCall{call.ID, r.cursor.Offset, len(line)})
		}
	}
	for _, end := range said.ends {
		end.Ended = said.time
		r.end(end)
	}
	r.cursor.Turn = cmp.Or(said.turn, r.cursor.Turn)
	if failure := said.failure; failure != nil {
		r.Failures = append(r.Failures, Failure{cmp.Or(failure.Turn, r.cursor.Turn), failure.Message, said.time})
	}
}

func (r *reading) openAt(id string) int {
	return slices.IndexFunc(r.cursor.Open, func(open OpenCall) bool { return open.ID == id })
}

func (r *reading) tell(call Call) {
	call.Args = bytes.Clone(call.Args)
	r.index[call.ID], r.Calls, r.held = len(r.Calls), append(r.Calls, call), r.held+len(call.Args)+256
}

func (r *reading) end(e ending) {
	open := r.openAt(e.id)
	if open < 0 && (!e.Conclusive || e.id == "") {
		return
	}
	if _, told := r.index[e.id]; !told && open >= 0 {
		r.tell(r.askedAt(r.cursor.Open[open]))
	} else if !told {
		r.tell(Call{ID: e.id})
	}
	call := &r.Calls[r.index[e.id]]
	if e.judge != nil {
		e.Outcome = e.judge(call.Name)
	}
	e.Result, e.ExitCode = bytes.Clone(e.Result), bytes.Clone(e.ExitCode)
	if call.End, r.held = e.End, r.held+len(e.Result); open >= 0 && e.Outcome != shape.Paused {
		r.cursor.Open = slices.Delete(r.cursor.Open, open, open+1)
	}
}

// askedAt reads an open call again.
func (r *reading) askedAt(open OpenCall) Call {
	line := make([]byte, min(max(open.Size, 0), MaxLine))
	if _, err := r.file.ReadAt(line, open.At); err == nil {
		said, _ := r.parse(line)
		for _, call := range said.asked {
			if call.ID == open.ID {
				call.Asked = said.time
				return call
			}
		}
	}
	return Call{ID: open.ID}
}

// OpenCalls returns the calls that had not ended at the cursor.
func (f *Format) OpenCalls(path string, cursor *Cursor) (calls []Call) {
	if len(cursor.Open) == 0 {
		return nil
	}
	r, err := f.open(path, cursor)
	if err != nil {
		return nil // Read reports it
	}
	defer r.file.Close()
	for _, open := range cursor.Open {
		calls = append(calls, r.askedAt(open))
	}
	return calls
}

// Children returns the transcripts of a session's sub-agents that lie beside its own.
func (f *Format) Children(path, session string) (paths []string) {
	if f.children == nil {
		return nil
	}
	dir, prefix := f.children(path, session)
	entries, _ := os.ReadDir(dir) // most sessions have none
	for _, entry := range entries {
		if name := entry.Name(); strings.HasPrefix(name, prefix) && strings.HasSuffix(name, ".jsonl") {
			paths = append(paths, filepath.Join(dir, name))
		}
	}
	return paths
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
