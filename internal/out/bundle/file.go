package bundle

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/readfs"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/engine/archive"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/verdict"
)

// File is a bundle, or else a shard's archive, read in place. Until [File.Check] has
// passed, what it gives out is fit to be shown only beside its verdict.
type File struct {
	verify.Source
	io.Closer
	// Bundle is what a bundle says of itself, and nil for an archive.
	Bundle *verdict.Bundle

	// inspect is the verdict on all of the file, and outline as much of it as shows an alteration.
	inspect func(context.Context, verify.Options) (*verdict.Report, error)
	outline func(context.Context, verify.Options) (*verdict.Report, error)
	checked bool
}

// Open opens the tar file at a path. One that is too damaged for that holds nothing, and still gets a verdict.
func Open(name string) (*File, error) {
	file, size, err := readfs.OpenRegular(name)
	if err != nil {
		return nil, disk.ExplainUnreadable(name, err)
	}
	f, err := Read(name, file, size)
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	f.Closer = file
	return f, nil
}

// Read is [Open] for a file that is open. The result has no Closer.
func Read(name string, file io.ReaderAt, size int64) (*File, error) {
	files, err := readfs.NewTar(name, file, size)
	if err == nil && slices.ContainsFunc(files.Names(), func(name string) bool { return slices.Contains(kind.Own, name) }) {
		return readBundle(files)
	}
	a, err := archive.Read(name, file, size)
	if errors.Is(err, fault.ErrDamaged) {
		return unreadable(name, func() *verdict.Report { return archive.Unreadable(name, err) })
	} else if err != nil {
		return nil, err
	}
	return &File{Source: a.Store, inspect: a.Verify, outline: a.Verify}, nil // it has no list of files to go by
}

// readBundle checks the list and its signature before it believes anything that the
// bundle says of itself, such as which bodies may be absent.
func readBundle(files *readfs.Tar) (*File, error) {
	b := &bundle{files: files}
	if f, err := b.authenticate(); err != nil {
		return nil, err
	} else if f != nil {
		return unreadable(files.Root(), func() *verdict.Report { return kind.Unreadable(f.Code, f.File, f.Message) })
	}
	if err := b.open(); err != nil {
		return nil, err
	}
	return &File{Source: b.Source, Bundle: &b.about, inspect: b.inspect, outline: b.outline}, nil
}

func unreadable(name string, report func() *verdict.Report) (*File, error) {
	nothing, err := readfs.NewTar(name, bytes.NewReader(nil), 0)
	if err != nil {
		return nil, err
	}
	judge := func(context.Context, verify.Options) (*verdict.Report, error) { return report(), nil }
	return &File{Source: verify.OpenBundle(nothing, chain.Query{}), inspect: judge, outline: judge}, nil
}

// Check fails unless the file is as it was written.
func (f *File) Check(ctx context.Context) error {
	report, err := f.outline(ctx, verify.Options{})
	if f.checked = err == nil && report.OK(); f.checked || err != nil {
		return err
	}
	name, first := f.Reader().Dir(), report.AllFindings()[0]
	if first.File != "" && first.File != name {
		first.Message = text.Line(first.File) + ": " + first.Message
	}
	return fault.Damaged("%s does not verify, and so is not read: %s", name, first.Message).
		WithHint("see why with: dsm verify %[1]s, and what still stands with: dsm web %[1]s", text.Shell(name))
}

// Verify checks the file with nothing else at hand. Whichever shards are asked for, that
// takes all of it, unless [File.Check] has seen to the rest.
func (f *File) Verify(ctx context.Context, options verify.Options) (report *verdict.Report, err error) {
	if f.checked && len(options.Shards) > 0 {
		report, err = f.Source.Verify(ctx, options)
	} else {
		report, err = f.inspect(ctx, options)
	}
	if err == nil {
		report.Repository = f.Reader().Dir()
	}
	return report, err
}
