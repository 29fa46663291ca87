package bundle

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/readfs"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/out/report"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

//go:embed README.txt
var readme string

// errUnsettled marks a copy that a writer may have got in the way of.
var errUnsettled = errors.New("the copy does not verify")

// Result describes a bundle that was written.
type Result struct {
	// Verdict is the one on the finished file.
	Verdict *verdict.Report
	// Key is the one to check it with.
	Key keys.Public
	// Unpinned names the shards whose newest entries stayed behind.
	Unpinned []string
}

// Write verifies the chosen shards and sends w a bundle of them, with the bodies
// that the page is to show. It sends nothing until it has read that back and
// verified it.
func Write(ctx context.Context, w io.Writer, s *store.Store, options report.Options) (result Result, err error) {
	chosen := chain.Query{Session: options.Session, Since: options.Since, Until: options.Until}
	if options.Session, err = sessionLabel(s, chosen, options.Shards); err != nil {
		return result, err
	}
	file, discard, err := scratchFile()
	if err != nil {
		return result, err
	}
	defer discard()
	if result, err = fillSteadily(ctx, file, s, options); err != nil {
		return result, err
	}
	if _, err = file.Seek(0, io.SeekStart); err == nil {
		_, err = io.Copy(w, file)
	}
	return result, err
}

// fillSteadily tries again where a writer may have got in the way. A failure beside
// a journal that kept moving says nothing of the evidence.
func fillSteadily(ctx context.Context, file *os.File, s *store.Store, options report.Options) (Result, error) {
	const maxTries = 3
	for tries := 1; ; tries++ {
		before, err := s.Files().Fingerprint(journal.Shard)
		if err != nil {
			return Result{}, err
		}
		result, err := (&draft{file: file, list: list{}}).fill(ctx, s, options)
		if !errors.Is(err, errUnsettled) {
			return result, err
		}
		if tries < maxTries {
			continue
		}
		if after, _ := s.Files().Fingerprint(journal.Shard); after != before {
			err = fmt.Errorf("the repository kept changing %w", view.ErrOvertaken)
		}
		return result, err
	}
}

func scratchFile() (file *os.File, discard func(), err error) {
	if file, err = os.CreateTemp("", ".dsm-*.tmp"); err != nil {
		return nil, nil, err
	}
	_ = os.Remove(file.Name()) // where the system allows, so that a kill leaves nothing
	return file, func() {
		disk.Close(file)
		_ = os.Remove(file.Name())
	}, nil
}

// draft is a bundle being written.
type draft struct {
	file *os.File
	out  *readfs.TarWriter
	list list
}

func (d *draft) fill(ctx context.Context, s *store.Store, options report.Options) (Result, error) {
	m := manifest{
		Created: options.Now.UTC().Truncate(time.Second), Ends: map[string]*journal.Mark{},
		Session: options.Session, Since: options.Since.UTC(), Until: options.Until.UTC(),
	}
	source, err := disclose(ctx, s, options.Options, m.chosen())
	if err != nil {
		return Result{}, err
	}
	if _, err := d.file.Seek(0, io.SeekStart); err != nil {
		return Result{}, err
	}
	m.Signer, d.out = source.Key.Public(), readfs.NewTarWriter(d.file, m.Created)
	add := chain.FileWriter(d.add)
	if err := errors.Join(d.file.Truncate(0), add.Bytes(readmeFile, []byte(strings.ReplaceAll(readme, "{signer}", m.Signer.String())))); err != nil {
		return Result{}, err
	}
	ends, err := source.Copy(ctx, add)
	if errors.Is(err, fault.ErrDamaged) {
		return Result{}, fmt.Errorf("%w: %w", errUnsettled, err)
	} else if err != nil {
		return Result{}, err
	}
	for _, name := range source.Shards {
		m.Ends[name] = nil
	}
	for name, end := range ends {
		m.Ends[name] = &end
	}
	v, err := d.describe(ctx, m, options)
	if err != nil {
		return Result{}, err
	}
	text := d.list.encode()
	if err := errors.Join(add.Bytes(listFile, text), add.Bytes(signatureFile, source.Key.Sign(signed(text))), d.out.Close()); err != nil {
		return Result{}, err
	}
	return Result{v, source.Root, source.Unpinned}, mustPass(v, d.checkList(ctx, v))
}

// checkList completes the verdict on the copy, now that the list is signed.
func (d *draft) checkList(ctx context.Context, v *verdict.Report) (err error) {
	b := new(bundle)
	if b.files, err = d.read(); err != nil {
		return err
	}
	f, err := b.authenticate()
	if f != nil {
		kind.Fail(v, f.Code, f.File, f.Message)
	} else if err == nil {
		err = b.compareFiles(ctx, v)
	}
	return err
}

// describe verifies the copy, and adds the manifest and the report. The report is
// made from the copy, so it cannot show what the copy does not hold.
func (d *draft) describe(ctx context.Context, m manifest, options report.Options) (*verdict.Report, error) {
	text, err := json.MarshalIndent(m, "", "  ")
	if err = errors.Join(err, d.out.Flush()); err != nil {
		return nil, err
	}
	b := &bundle{manifest: m}
	if b.files, err = d.read(); err != nil {
		return nil, err
	} else if err := b.open(); err != nil {
		return nil, err
	}
	page, discard, err := scratchFile() // a tar header needs its size first
	if err != nil {
		return nil, err
	}
	defer discard()
	options.Enclosed = true
	v, err := report.Write(ctx, page, b, options)
	if err = mustPass(v, err); err != nil {
		return nil, err
	}
	size, err := page.Seek(0, io.SeekCurrent)
	if err != nil {
		return nil, err
	}
	add := chain.FileWriter(d.add)
	return v, errors.Join(add.Bytes(manifestFile, append(text, '\n')), add(reportFile, size, io.NewSectionReader(page, 0, size)))
}

func mustPass(v *verdict.Report, err error) error {
	if err != nil || v.OK() {
		return err
	}
	return fault.Damaged("%w: %s", errUnsettled, v.AllFindings()[0].Message).WithHint("look for the cause with: dsm fsck")
}

func (d *draft) add(name string, size int64, data io.Reader) error {
	hash := sha256.New()
	err := d.out.Add(name, size, io.TeeReader(data, hash))
	d.list[name] = objects.ID(hash.Sum(nil))
	return err
}

func (d *draft) read() (*readfs.Tar, error) {
	size, err := d.file.Seek(0, io.SeekCurrent)
	if err != nil {
		return nil, err
	}
	return readfs.NewTar("the new bundle", d.file, size)
}
