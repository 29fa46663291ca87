package export

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/out/source"
	"github.com/dsmlog/dsm/objects"
)

// Output is where a feed's rows go. A file is only ever appended to, so whoever tails it sees each byte once.
type Output struct {
	// Path is the file. With none, the rows go to Stdout if that is a file, and else through Stream.
	Path   string
	Stdout *os.File
	Stream func(io.Reader) error
}

func (o Output) admit(cursor string) error {
	if o.Path == "" {
		return nil
	} else if path := disk.Resolved(o.Path); slices.Contains([]string{cursor, cursor + lockSuffix, cursor + nextSuffix, cursor + linkSuffix}, path) {
		return fault.Invalid("%s is the cursor's file, and cannot be the output too", o.Path)
	}
	return source.RefuseAmongEvidence(o.Path)
}

// deliver sends rows, which start with first. Before it adds to a file it tells
// begin which that is, if it can, and at what offset the rows will be.
func (o Output) deliver(header, first []byte, rows io.Reader, begin func(file string, offset int64) error) (err error) {
	file, path := o.Stdout, ""
	if o.Path != "" {
		if file, err = os.OpenFile(o.Path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, file.Close()) }()
		path = disk.Resolved(o.Path)
	} else if file != nil {
		path, _ = os.Readlink(fmt.Sprintf("/proc/self/fd/%d", file.Fd())) // only Linux tells
	}
	if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
		if o.Path != "" { // a lock on stdout would outlast this process
			if err := disk.LockWithin(file, lockTimeout); err != nil { // the feeds of several shards may share it
				return fmt.Errorf("locking %s: %w", o.Path, err)
			}
		}
		return appendRows(file, path, header, first, rows, begin)
	}
	rows = io.MultiReader(bytes.NewReader(header), rows)
	if o.Path == "" {
		return o.Stream(rows)
	}
	_, err = io.Copy(file, rows)
	return err
}

func appendRows(file *os.File, path string, header, first []byte, rows io.Reader, begin func(file string, offset int64) error) error {
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	lead, there := joint(path, size, header, first)
	if err := begin(path, size+int64(len(lead)-there)); err != nil {
		return err
	}
	if _, err := io.CopyN(io.Discard, rows, int64(there)); err != nil {
		return err
	}
	if _, err := io.Copy(file, io.MultiReader(bytes.NewReader(lead), rows)); err != nil {
		return err
	}
	if err := file.Sync(); err != nil || path == "" {
		return err
	}
	return disk.SyncRoot(filepath.Dir(path))
}

// joint returns what must come between a file's end and the rows, or else how much of
// the first row a crash has left there. So a torn line is finished, and no row joins another line.
func joint(path string, size int64, header, first []byte) (lead []byte, there int) {
	if size == 0 {
		return header, 0
	}
	end := make([]byte, min(size, int64(max(len(header), len(first)))))
	if err := readAt(path, end, size-int64(len(end))); err != nil {
		return []byte("\n"), 0
	}
	switch line := end[bytes.LastIndexByte(end, '\n')+1:]; {
	case int64(len(line)) == size && bytes.HasPrefix(header, line):
		return header[size:], 0
	case bytes.HasPrefix(first, line):
		return nil, len(line)
	}
	return []byte("\n"), 0
}

func readAt(path string, into []byte, offset int64) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer disk.Close(file)
	_, err = file.ReadAt(into, offset)
	return err
}

// delivered reads back what an interrupted run wrote. A nil one has nothing.
type delivered struct {
	file *os.File
	rest *bufio.Reader
}

// openDelivered takes the first of the names that leads to a file.
func openDelivered(offset int64, names ...string) *delivered {
	for _, name := range names {
		if !disk.IsFile(name) {
			continue
		} else if file, err := os.OpenFile(name, os.O_RDWR, 0); err == nil { // Windows syncs no other
			return &delivered{file, bufio.NewReader(io.NewSectionReader(file, offset, math.MaxInt64-offset))}
		}
	}
	return nil
}

// has reports whether a record's row comes next. After the first no, all answers are no.
func (d *delivered) has(r *objects.Record, row []byte) (found bool) {
	if d == nil || d.rest == nil {
		return false
	}
	if r.Erased { // perhaps since
		line, err := d.rest.ReadBytes('\n')
		found = err == nil && bytes.Contains(line[:min(len(line), idWithin)], []byte(r.ID.String()))
	} else {
		written := make([]byte, len(row))
		_, err := io.ReadFull(d.rest, written)
		found = err == nil && bytes.Equal(written, row)
	}
	if !found {
		d.rest = nil
	}
	return found
}

// idWithin is how far into a row its own ID ends, in either format.
const idWithin = 96

// sync does what the interrupted run may not have.
func (d *delivered) sync() error {
	if d == nil {
		return nil
	}
	return d.file.Sync()
}

func (d *delivered) close() {
	if d != nil {
		disk.Close(d.file)
	}
}
