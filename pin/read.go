package pin

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"

	"github.com/go-git/go-billy/v5"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
)

const (
	maxLine  = 16 << 10
	lastPeek = 1 << 10
)

// DamageError reports a line that no crash explains. Line is 0 for a pin that
// holds no line at all.
type DamageError struct {
	Shard string
	Line  int64
	// CRLF says that the line would be sound but for a carriage return at its end.
	CRLF bool
}

func (e *DamageError) Error() string {
	if e.Line == 0 {
		return Path(e.Shard) + " holds no whole line"
	}
	if e.CRLF {
		return fmt.Sprintf("line %d of %s ends in CRLF, and dsm wrote LF", e.Line, Path(e.Shard))
	}
	return fmt.Sprintf("line %d of %s does not match its checksum", e.Line, Path(e.Shard))
}

func (e *DamageError) Unwrap() error { return fault.ErrDamaged }

// Lines yields a pin's lines, oldest first, and goes on after a [*DamageError].
// A missing pin gives an error that matches fs.ErrNotExist.
func Lines(fsys billy.Filesystem, shard string) iter.Seq2[Line, error] {
	return func(yield func(Line, error) bool) {
		file, size, err := disk.OpenSized(fsys, Path(shard))
		if err != nil {
			yield(Line{}, err)
			return
		}
		defer disk.Close(file)
		scan(file, size, shard, func(l Line, _ int64, err error) bool { return yield(l, err) })
	}
}

// Backward yields a pin's lines, newest first, holding only a few at a time. If
// a line is damaged it yields that error alone.
func Backward(fsys billy.Filesystem, shard string) iter.Seq2[Line, error] {
	const pageLines = 4096
	return func(yield func(Line, error) bool) {
		file, end, err := disk.OpenSized(fsys, Path(shard))
		if err != nil {
			yield(Line{}, err)
			return
		}
		defer disk.Close(file)
		var pageStarts []int64
		var count, next int64
		scan(file, end, shard, func(_ Line, newline int64, lineErr error) bool {
			if count%pageLines == 0 {
				pageStarts = append(pageStarts, next)
			}
			count, next, err = count+1, newline+1, lineErr
			return err == nil
		})
		for i := len(pageStarts) - 1; i >= 0 && err == nil; i-- {
			var page []Line
			size := end - pageStarts[i]
			scan(io.NewSectionReader(file, pageStarts[i], size), size, shard, func(l Line, _ int64, lineErr error) bool {
				page, err = append(page, l), lineErr
				return err == nil
			})
			for j := len(page) - 1; j >= 0 && err == nil; j-- {
				if !yield(page[j], nil) {
					return
				}
			}
			end = pageStarts[i]
		}
		if err != nil {
			yield(Line{}, err)
		}
	}
}

// scan visits each line with the offset of its newline.
func scan(file io.ReaderAt, size int64, shard string, visit func(Line, int64, error) bool) {
	in := bufio.NewReaderSize(io.NewSectionReader(file, 0, size), maxLine)
	var offset int64
	for number, visited := int64(1), false; ; number++ {
		text, length, debris, err := readLine(in)
		atEnd := errors.Is(err, io.EOF)
		if err != nil && !atEnd {
			visit(Line{}, 0, err)
			return
		}
		line, sound := parse(text[:max(0, len(text)-1)])
		offset += length
		more := true
		switch {
		case sound && (!atEnd || text[len(text)-1] == 0):
			visited, more = true, visit(line, offset-1, nil)
		case sound || !atEnd && !debris: // sound here means that its newline was changed
			bare, crlf := bytes.CutSuffix(text, []byte("\r\n"))
			if crlf {
				_, crlf = parse(bare)
			}
			visited, more = true, visit(Line{}, 0, &DamageError{shard, number, crlf})
		}
		if atEnd && !visited {
			visit(Line{}, 0, &DamageError{Shard: shard})
		}
		if atEnd || !more {
			return
		}
	}
}

// readLine also says whether the line holds a run of zeros, which is what a
// power cut leaves where unsynced sectors should be.
func readLine(in *bufio.Reader) (text []byte, length int64, debris bool, err error) {
	for {
		text, err = in.ReadSlice('\n')
		debris = debris || bytes.Contains(text, []byte{0, 0})
		if length += int64(len(text)); !errors.Is(err, bufio.ErrBufferFull) {
			if length > int64(len(text)) {
				text = nil
			}
			return text, length, debris, err
		}
	}
}

// Last returns a pin's newest line, in a time that does not grow with the pin.
func Last(fsys billy.Filesystem, shard string) (Line, error) {
	file, size, err := disk.OpenSized(fsys, Path(shard))
	if err != nil {
		return Line{}, err
	}
	defer disk.Close(file)
	line, _, _, err := last(file, size, shard)
	return line, err
}

// last also returns the offset of the line's newline, and whether the file
// surely ends with that newline.
func last(file io.ReaderAt, size int64, shard string) (line Line, newline int64, tidy bool, err error) {
	end := make([]byte, min(size, lastPeek))
	if _, err := file.ReadAt(end, size-int64(len(end))); err != nil && !errors.Is(err, io.EOF) {
		return Line{}, 0, false, err
	}
	if text, whole := bytes.CutSuffix(end, []byte("\n")); whole {
		if line, ok := parse(text[bytes.LastIndexByte(text, '\n')+1:]); ok {
			return line, size - 1, true, nil
		}
	}
	scan(file, size, shard, func(l Line, at int64, lineErr error) bool {
		line, newline, err = l, at, lineErr
		return true
	})
	return line, newline, false, err
}
