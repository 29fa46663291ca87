package spool

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
)

// The size of one queue.
const (
	MaxItems = 10_000
	MaxBytes = 256 << 20
)

const (
	itemSuffix = ".events"
	// An item is a line with the reason why it waits, the payload, and the SHA-256 of both.
	maxReason = 600
)

// Item is the events of one write.
type Item struct {
	// Time is when they happened, or just after the item before if the clock went back.
	Time   time.Time
	Events int
	Size   int64

	path string
}

func parseItem(path string) (item Item, ok bool) {
	name, ok := strings.CutSuffix(filepath.Base(path), itemSuffix)
	fields := strings.Split(name, "-")
	if !ok || len(fields) != 4 {
		return item, false
	}
	var numbers [3]int64
	for i := range numbers {
		var err error
		if numbers[i], err = strconv.ParseInt(fields[i], 10, 64); err != nil {
			return item, false
		}
	}
	return Item{Time: time.UnixMicro(numbers[0]).UTC(), Events: int(numbers[1]), Size: numbers[2], path: path}, true
}

// Add puts a payload, given in parts, at the end of the queue, durably.
func (q *Queue) Add(at time.Time, events int, reason string, parts []*io.SectionReader) error {
	l, err := q.List()
	if err != nil {
		return err
	}
	line := oneLine(reason) + "\n"
	size, taken, order := int64(len(line)+sha256.Size), int64(0), max(at.UnixMicro(), 0)
	for _, part := range parts {
		size += part.Size()
	}
	for _, item := range l.Items {
		taken, order = taken+item.Size, max(order, item.Time.UnixMicro()+1)
	}
	if len(l.Items) >= MaxItems || taken+size > MaxBytes {
		return fmt.Errorf("the spool has no room: it takes %d MiB, in up to %d writes", MaxBytes>>20, MaxItems)
	}
	return q.create(fmt.Sprintf("%019d-%d-%d-%s%s", order, events, size, rand.Text(), itemSuffix), func(file io.Writer) error {
		sum, buffered := sha256.New(), bufio.NewWriter(file)
		readers := []io.Reader{strings.NewReader(line)}
		for _, part := range parts {
			readers = append(readers, io.NewSectionReader(part, 0, part.Size()))
		}
		if _, err := io.Copy(io.MultiWriter(sum, buffered), io.MultiReader(readers...)); err != nil {
			return err
		}
		_, _ = buffered.Write(sum.Sum(nil)) // Flush reports it
		return buffered.Flush()
	})
}

func oneLine(reason string) string {
	return strings.ToValidUTF8(strings.ReplaceAll(reason[:min(len(reason), maxReason)], "\n", " "), "")
}

func readReason(file io.ReaderAt) string {
	start := make([]byte, maxReason)
	n, _ := file.ReadAt(start, 0) // whatever came will do
	line, _, _ := bytes.Cut(start[:n], []byte("\n"))
	return string(line)
}

// Reason returns why an item had to wait, or "" if it has gone.
func (i Item) Reason() string {
	file, err := os.Open(i.path)
	if err != nil {
		return ""
	}
	defer disk.Close(file)
	return readReason(file)
}

// Open checks an item and returns its payload. The error is of class ErrDamaged if
// it will never be read.
func (i Item) Open() (payload *io.SectionReader, _ io.Closer, err error) {
	file, err := os.Open(i.path)
	if err != nil {
		return nil, nil, err
	}
	sum, stored := sha256.New(), new(bytes.Buffer)
	if _, err = io.Copy(sum, io.LimitReader(file, i.Size-sha256.Size)); err == nil {
		_, err = io.Copy(stored, io.LimitReader(file, sha256.Size))
	}
	if err == nil && !bytes.Equal(sum.Sum(nil), stored.Bytes()) {
		err = fault.Damaged("its file in the spool is damaged")
	}
	if err != nil {
		disk.Close(file)
		return nil, nil, err
	}
	start := int64(len(readReason(file)) + 1)
	return io.NewSectionReader(file, start, i.Size-sha256.Size-start), file, nil
}

// Remove takes items out of the queue. The caller holds its lock.
func (q *Queue) Remove(items []Item) error {
	paths := make([]string, len(items))
	for i, item := range items {
		paths[i] = item.path
	}
	return q.remove(paths)
}
