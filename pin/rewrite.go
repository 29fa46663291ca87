package pin

import (
	"bufio"
	"errors"
	"io"
	"time"

	"github.com/go-git/go-billy/v5"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
)

// Lower ends a pin with a truncation, atomically and durably. It drops damaged
// lines and makes a missing pin anew. Repeating it adds nothing.
func Lower(fsys billy.Filesystem, shard string, truncation Line) error {
	return rewrite(fsys, shard, func(keep func(Line)) error {
		var last Line
		for line, err := range Lines(fsys, shard) {
			if err == nil {
				keep(line)
				last = line
			} else if !disk.Missing(err) && !errors.Is(err, fault.ErrDamaged) {
				return err
			}
		}
		if last.Time = truncation.Time; last != truncation {
			keep(truncation)
		}
		return nil
	})
}

// Thin drops each append that is followed by another in the same hour. The rest
// of the log, and so every truncation and what it cut, stays.
func Thin(fsys billy.Filesystem, shard string) error {
	return rewrite(fsys, shard, func(keep func(Line)) error {
		var held Line
		for line, err := range Lines(fsys, shard) {
			if err != nil {
				return err
			}
			sameHour := held.Time.Truncate(time.Hour).Equal(line.Time.Truncate(time.Hour))
			if held.Action != "" && (held.Action != Append || line.Action != Append || !sameHour) {
				keep(held)
			}
			held = line
		}
		keep(held)
		return nil
	})
}

func rewrite(fsys billy.Filesystem, shard string, pick func(keep func(Line)) error) error {
	return disk.Replace(fsys, Path(shard), func(w io.Writer) error {
		out := bufio.NewWriter(w)
		err := pick(func(line Line) { _, _ = out.Write(line.Encode(out.AvailableBuffer())) }) // Flush reports
		return errors.Join(err, out.Flush())
	})
}
