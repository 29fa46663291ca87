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
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/base/input"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/format/shape"
)

const (
	// MaxLine is the size past which a line is unreadable.
	MaxLine = 64 << 20
	// maxNews is about how many bytes one reading holds, and itemCost what each thing in it counts beyond its text.
	maxNews  = 4 << 20
	itemCost = 1 << 10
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
	// Turn and Model are the latest, for the records that lack them.
	Turn  string `json:"turn,omitempty"`
	Model string `json:"model,omitempty"`
	// Total is Codex's running one. Itemized says that each call has a record of its own too.
	Total    shape.Usage `json:"total,omitzero"`
	Itemized bool        `json:"itemized,omitempty"`
}

// OpenCall is a call that has not ended, and where the line is that asks for it.
type OpenCall struct {
	ID   string `json:"id"`
	At   int64  `json:"at"`
	Size int    `json:"size"`

	session string
}

// News is what came after a cursor.
type News struct {
	// Calls are those that were asked for, paused or ended, each once, as they stand now.
	Calls    []Call
	Replies  []Reply
	Prompts  []Prompt
	Failures []Failure
	// Unreadable counts the lines that are no JSON object or are past [MaxLine].
	// The first is at the offset UnreadableAt.
	Unreadable   int
	UnreadableAt int64
	// Unknown counts the lines of each kind that this version does not know.
	Unknown map[string]int
	// Undated counts the lines whose time cannot be read.
	Undated int
	// Unfinished says that the file ends inside a line.
	Unfinished bool
	// More says that the reading stopped before the end, to bound its memory.
	More bool
}

// Want says what is read.
type Want int

// What can be wanted. Failures come with calls, and edits only with them.
const (
	Calls Want = 1 << iota
	Talk
	Edits
)

// Reader is one pass over a file.
type Reader struct {
	format *Format
	want   Want
	file   *os.File
	cursor *Cursor
	in     *bufio.Reader
	buffer []byte
	// latest is the newest time that a line has had, and dir the newest folder.
	latest time.Time
	dir    string
	talk

	news News
	// calls and replies find one in the news by its ID.
	calls, replies map[string]int
	held           int
}

func openRegular(path string) (*os.File, error) {
	if info, err := os.Stat(path); err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() { // a named pipe would block
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	return os.Open(path)
}

// Open returns a reader of what is new in a transcript, which moves the cursor as it
// goes. A file that was cut or replaced is read from its start.
func (f *Format) Open(path string, cursor *Cursor, want Want) (*Reader, error) {
	file, err := openRegular(path)
	if err != nil {
		return nil, err
	}
	r := &Reader{format: f, want: want, file: file, cursor: cursor}
	if seam, whole := r.seam(); !whole || seam != cursor.Seam {
		*cursor = Cursor{}
	}
	if cursor.Offset == 0 && f.inherited != nil {
		*cursor = f.inherited(path)
	}
	r.in = bufio.NewReaderSize(io.NewSectionReader(file, cursor.Offset, 1<<62), 32<<10)
	return r, nil
}

// Close releases the file.
func (r *Reader) Close() error { return r.file.Close() }

func (r *Reader) seam() (sum uint32, whole bool) {
	before := make([]byte, min(max(r.cursor.Offset, 0), seamBytes))
	_, err := r.file.ReadAt(before, r.cursor.Offset-int64(len(before)))
	return crc32.ChecksumIEEE(before), err == nil
}

// Read returns the calls that are new in a transcript, and moves the cursor past them.
func (f *Format) Read(path string, cursor *Cursor) (News, error) {
	r, err := f.Open(path, cursor, Calls)
	if err != nil {
		return News{}, err
	}
	defer r.Close()
	return r.Next()
}

func (r *Reader) reset() {
	r.news, r.calls, r.replies, r.held = News{}, map[string]int{}, map[string]int{}, 0
}

// Next reads on, to the end unless the news say that there is more.
func (r *Reader) Next() (_ News, err error) {
	for r.reset(); err == nil && !r.news.More; {
		var size int64
		r.buffer, size, err = readLine(r.in, r.buffer[:0])
		// A whole object cannot be the start of a longer one, so it lacks only its line end.
		if err != nil && (size > MaxLine || fieldsOf(r.buffer) == nil) {
			r.news.Unfinished = size > MaxLine || len(bytes.TrimSpace(r.buffer)) > 0
			break
		}
		r.take(r.buffer, size)
		r.cursor.Offset, r.news.More = r.cursor.Offset+size, r.held > maxNews && err == nil
	}
	if cap(r.buffer) > maxNews {
		r.buffer = nil
	}
	if r.cursor.Seam, _ = r.seam(); errors.Is(err, io.EOF) {
		err = nil
	}
	return r.news, err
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

// eachLine shows a file's lines to visit, each with the offset of its end, until that
// returns false. It is for a search, to which a file that cannot be read has none.
func eachLine(path string, visit func(line []byte, end int64) bool) {
	file, err := openRegular(path)
	if err != nil {
		return
	}
	defer file.Close()
	in := bufio.NewReaderSize(file, 32<<10)
	var line []byte
	for end := int64(0); err == nil; {
		var size int64
		line, size, err = readLine(in, line[:0])
		if end += size; size > 0 && !visit(line, end) {
			return
		}
	}
}

func fieldsOf(line []byte) jsonx.Fields { return jsonx.FieldsOf(input.TrimMark(line)) }

// timeOf returns zero for what is no time that an agent could have written.
func timeOf(f jsonx.Fields, name string) time.Time {
	if at, err := time.Parse(time.RFC3339, f.Text(name)); err == nil && at.Year() > 1970 && at.Year() < 2262 {
		return at
	}
	return time.Time{}
}

func (r *Reader) parse(fields jsonx.Fields) *line {
	said := &line{want: r.want, time: timeOf(fields, "timestamp")}
	r.format.parse(fields, said)
	return said
}

func (r *Reader) take(text []byte, size int64) {
	fields := fieldsOf(text)
	if fields == nil || size > MaxLine {
		if size <= MaxLine && len(bytes.TrimSpace(input.TrimMark(text))) == 0 {
			return
		}
		if r.news.Unreadable++; r.news.Unreadable == 1 {
			r.news.UnreadableAt = r.cursor.Offset
		}
		return
	}
	said := r.parse(fields)
	if r.cursor.Known = r.cursor.Known || said.known; !said.known && !r.format.isAside(fields) {
		r.noteUnknown(fields.Text("type"))
	}
	if said.known && said.time.IsZero() && fields.Has("timestamp") {
		r.news.Undated++
	}
	r.latest, r.dir = cmp.Or(said.time, r.latest), cmp.Or(said.dir, r.dir)
	if said.time.IsZero() && r.want&Talk != 0 {
		said.time = r.latest
	}
	if r.want&Talk != 0 {
		r.takeTalk(said)
	}
	if r.want&Calls != 0 {
		r.takeCalls(said, len(text))
	}
}

// maxKinds bounds how many unknown kinds are told apart.
const maxKinds = 16

func (r *Reader) noteUnknown(kind string) {
	if r.news.Unknown == nil {
		r.news.Unknown = map[string]int{}
	}
	if r.news.Unknown[kind] == 0 && (len(r.news.Unknown) >= maxKinds || len(kind) > 64) {
		kind = ""
	}
	r.news.Unknown[kind]++
}

func (r *Reader) takeCalls(said *line, size int) {
	for _, call := range said.asked {
		if _, told := r.calls[call.ID]; call.ID != "" && !told && r.openAt(call.ID) < 0 {
			r.tell(r.placed(call, said, r.session))
			r.cursor.Open = append(r.cursor.Open[max(0, len(r.cursor.Open)-maxOpen+1):], OpenCall{call.ID, r.cursor.Offset, size, r.session})
		}
	}
	for _, end := range said.ends {
		end.Ended = cmp.Or(end.Ended, said.time)
		r.end(end)
	}
	r.cursor.Turn = cmp.Or(said.turn, r.cursor.Turn)
	if failure := said.failure; failure != nil {
		r.news.Failures = append(r.news.Failures, Failure{cmp.Or(failure.Turn, r.cursor.Turn), failure.Message, said.time, r.session})
		r.held += len(failure.Message) + itemCost
	}
}

func (r *Reader) placed(call Call, said *line, session string) Call {
	if call.Session, call.Dir = session, cmp.Or(said.dir, r.dir); !said.time.IsZero() {
		call.Asked = said.time.Add(time.Microsecond) // after the reply that holds it
	}
	return call
}

func (r *Reader) openAt(id string) int {
	return slices.IndexFunc(r.cursor.Open, func(open OpenCall) bool { return open.ID == id })
}

func (r *Reader) tell(call Call) {
	call.Args = bytes.Clone(call.Args)
	r.calls[call.ID], r.news.Calls, r.held = len(r.news.Calls), append(r.news.Calls, call), r.held+len(call.Args)+itemCost
}

func (r *Reader) end(e ending) {
	open := r.openAt(e.id)
	if open < 0 && (!e.Conclusive || e.id == "") {
		return
	}
	if _, told := r.calls[e.id]; !told && open >= 0 {
		r.tell(r.askedAt(r.cursor.Open[open]))
	} else if !told {
		r.tell(Call{ID: e.id, Session: r.session})
	}
	call := &r.news.Calls[r.calls[e.id]]
	if e.judge != nil {
		e.Outcome = e.judge(call.Name)
	}
	if e.edits != nil && e.Outcome == shape.OK && r.want&Edits != 0 {
		call.Edits = e.edits(*call)
		for _, edit := range call.Edits {
			r.held += len(edit.Old) + len(edit.New) + len(edit.Hunks)
		}
	}
	e.Result, e.ExitCode = bytes.Clone(e.Result), bytes.Clone(e.ExitCode)
	if call.End, r.held = e.End, r.held+len(e.Result); open >= 0 && e.Outcome != shape.Paused {
		r.cursor.Open = slices.Delete(r.cursor.Open, open, open+1)
	}
}

// askedAt reads an open call again.
func (r *Reader) askedAt(open OpenCall) Call {
	text := make([]byte, min(max(open.Size, 0), MaxLine))
	if _, err := r.file.ReadAt(text, open.At); err == nil {
		said := r.parse(fieldsOf(text))
		for _, call := range said.asked {
			if call.ID == open.ID {
				call.again = true
				return r.placed(call, said, open.session)
			}
		}
	}
	return Call{ID: open.ID, Session: open.session}
}

func (r *Reader) openCalls() (calls []Call) {
	for _, open := range r.cursor.Open {
		calls = append(calls, r.askedAt(open))
	}
	return calls
}

// OpenCalls returns the calls that had not ended at the cursor.
func (f *Format) OpenCalls(path string, cursor *Cursor) []Call {
	if len(cursor.Open) == 0 {
		return nil
	}
	r, err := f.Open(path, cursor, Calls)
	if err != nil {
		return nil // Read reports it
	}
	defer r.Close()
	return r.openCalls()
}
