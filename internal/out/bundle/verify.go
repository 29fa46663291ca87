package bundle

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/readfs"
	"github.com/dsmlog/dsm/internal/engine/archive"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

const (
	// maxList is room for as many files as a tar file may hold.
	maxList = 256 << 20
	scope   = "This shows integrity, never that the content is true or complete. " +
		"A key's holder could have rewritten the trail or left off its newest entries: only a mirror, a receipt, a kept checkpoint or a witness shows that."
	bundleScope   = " A bundle knows nothing of a revocation or an erasure made after it was written, and its report is its signer's word: make your own with dsm report."
	unpinnedScope = " The signer was taken from the bundle: pass --key to rule out a re-signed copy."
)

// File is the path of a tar file: a bundle, or else a shard's archive.
type File string

// Verify checks the file with nothing else at hand. One that is too damaged to
// open gets a verdict too.
func (f File) Verify(ctx context.Context, options verify.Options) (*verdict.Report, error) {
	file, size, err := readfs.OpenRegular(string(f))
	if err != nil {
		return nil, disk.ExplainUnreadable(string(f), err)
	}
	defer disk.Close(file)
	files, err := readfs.NewTar(string(f), file, size)
	if err != nil || !isBundle(files) {
		return archive.VerifyFile(ctx, string(f), options)
	}
	return verifyTar(ctx, files, options)
}

// Open returns the repository inside, to be read beside a verdict of Verify's: it checks no entry itself.
func (f File) Open() (*store.Store, io.Closer, error) {
	file, size, err := readfs.OpenRegular(string(f))
	if err != nil {
		return nil, nil, disk.ExplainUnreadable(string(f), err)
	}
	s, err := f.read(file, size)
	if err != nil {
		return nil, nil, errors.Join(err, file.Close())
	}
	return s, file, nil
}

func (f File) read(file io.ReaderAt, size int64) (*store.Store, error) {
	files, err := readfs.NewTar(string(f), file, size)
	if err != nil {
		return nil, err
	}
	if !isBundle(files) {
		a, err := archive.Read(string(f), file, size)
		if err != nil {
			return nil, err
		}
		return a.Store, nil
	}
	b := &bundle{files: files}
	if finding, err := b.authenticate(); err != nil {
		return nil, err
	} else if finding != nil {
		return nil, fault.Damaged("%s: %s", finding.File, finding.Message)
	}
	return store.OfReader(verify.OpenBundle(files, b.chosen())), nil
}

func isBundle(files *readfs.Tar) bool {
	return slices.ContainsFunc(files.Names(), func(name string) bool { return slices.Contains(kind.Own, name) })
}

// verifyTar checks the list and its signature before it believes anything that the
// bundle says of itself, such as which bodies may be absent.
func verifyTar(ctx context.Context, files *readfs.Tar, options verify.Options) (*verdict.Report, error) {
	b := &bundle{files: files}
	if f, err := b.authenticate(); err != nil {
		return nil, err
	} else if f != nil {
		return kind.Unreadable(f.Code, f.File, f.Message), nil
	}
	for _, name := range options.Shards {
		if _, held := b.Shards[name]; !held {
			return nil, fault.NotFound("the bundle does not hold the shard %q", name)
		}
	}
	report, err := b.Verify(ctx, options)
	if err != nil {
		return nil, err
	}
	if err := b.compareFiles(ctx, report); err != nil {
		return nil, err
	}
	if len(options.Shards) > 0 { // all were checked, since the list binds them together
		report.Shards = slices.DeleteFunc(report.Shards, func(r *verdict.Shard) bool {
			return r.Status == verdict.OK && !slices.Contains(options.Shards, r.ID)
		})
	}
	return report, nil
}

// bundle is an open one.
type bundle struct {
	manifest
	files *readfs.Tar
	list  list
}

// authenticate reads the manifest and the list, or says why they cannot be believed.
func (b *bundle) authenticate() (*verdict.Finding, error) {
	own := map[string][]byte{}
	for _, name := range []string{chain.FormatFile, manifestFile, listFile, signatureFile} {
		text, err := disk.ReadFile(b.files, name, maxList)
		switch own[name] = text; {
		case disk.Missing(err):
			return &verdict.Finding{Code: "file_missing", File: name, Message: "the bundle has lost a file"}, nil
		case errors.Is(err, fault.ErrDamaged):
			return &verdict.Finding{Code: "file_altered", File: name, Message: err.Error()}, nil
		case err != nil:
			return nil, err
		}
	}
	if format := own[chain.FormatFile]; string(format) != chain.BundleFormat {
		return nil, fault.Unsupported("%s says %.80q, and this version of dsm reads only bundles of format 1", b.files.Root(), format).
			WithHint("use a newer dsm, or another copy of the bundle")
	}
	var err error
	if b.list, err = parseList(own[listFile]); err != nil {
		return &verdict.Finding{Code: "file_altered", File: listFile, Message: "the list of files cannot be read: " + err.Error()}, nil
	}
	if b.list[manifestFile] != objects.Sum(own[manifestFile]) {
		return &verdict.Finding{Code: "file_altered", File: manifestFile, Message: "the file is not the one on the list"}, nil
	}
	if b.manifest, err = parseManifest(own[manifestFile]); err != nil {
		return &verdict.Finding{Code: "manifest_mismatch", File: manifestFile, Message: "the manifest cannot be read: " + err.Error()}, nil
	}
	if !b.Signer.Verify(signed(own[listFile]), own[signatureFile]) {
		return &verdict.Finding{Code: "bad_signature", File: signatureFile, Message: "the list of files is not the one that was signed"}, nil
	}
	return nil, nil
}

// Verify checks the repository inside against the manifest. It does not look at
// the list, which is written after the report that this feeds.
func (b *bundle) Verify(ctx context.Context, options verify.Options) (*verdict.Report, error) {
	chosen := b.chosen()
	b.Gather(&chosen)
	s := verify.OpenBundle(b.files, chosen)
	options.Shards = b.names()
	if visit := options.Visit; options.Withheld != nil {
		options.Visit = func(r *objects.Record) error {
			if chosen.Withholds(&r.Entry) {
				return options.Withheld(r)
			}
			return visit(r)
		}
	}
	report, err := kind.Inspect(ctx, s, b.files, options)
	if err != nil {
		return nil, err
	}
	known, err := s.ShardNames()
	if err != nil {
		return nil, err
	}
	report.Bundle = &verdict.Bundle{Created: b.Created, Signer: b.Signer.String(), Session: b.Session, Since: b.Since, Until: b.Until, LeftOut: []string{}}
	for _, name := range known {
		if _, held := b.Shards[name]; !held {
			report.Bundle.LeftOut = append(report.Bundle.LeftOut, name)
		}
	}
	if report.Against == 0 || !report.OK() { // or it tells of the kept checkpoint
		if report.Scope = scope; report.Trust != verdict.TrustPinned {
			report.Scope += unpinnedScope
		}
	}
	report.Scope += bundleScope
	for _, r := range report.AllShards() {
		mark := b.Shards[r.ID]
		if r.Status == verdict.OK && (r.Pruned != (mark == nil) || mark != nil && *mark != journal.Mark{Size: r.Total, Tip: r.Tip}) {
			kind.Fail(report, "manifest_mismatch", manifestFile, fmt.Sprintf("shard %q does not end where the manifest says", r.ID))
		}
	}
	return report, b.judgeSigner(s, report)
}

// judgeSigner requires an admin. Anyone else who has a copy could withhold bodies,
// cut the trail short and write the report.
func (b *bundle) judgeSigner(s *verify.Reader, report *verdict.Report) error {
	admitted, err := s.Keys()
	if err != nil && report.Journal.Status == verdict.OK {
		return err
	}
	signs := func(k journal.Key) bool {
		return k.Public == b.Signer && k.Role == journal.Admin && k.Status == journal.Active
	}
	if err != nil || slices.ContainsFunc(admitted, signs) { // a failed journal has failed every shard
		return nil
	}
	f := verdict.Finding{Code: "unauthorized_key", File: signatureFile, Hint: "ask the repository's owner for a new bundle",
		Message: fmt.Sprintf("the bundle is signed by %s, which is not an active admin key of the repository", b.Signer)}
	report.Fail(verdict.Untrusted, f)
	for _, r := range report.Shards {
		r.Fail(verdict.Untrusted, f)
	}
	return nil
}

// compareFiles holds the members to the list.
func (b *bundle) compareFiles(ctx context.Context, report *verdict.Report) error {
	missing := maps.Clone(b.list)
	for _, name := range b.files.Names() {
		want, listed := b.list[name]
		switch delete(missing, name); {
		case name == listFile || name == signatureFile:
		case !listed:
			if !slices.ContainsFunc(report.Findings, func(f verdict.Finding) bool { return f.Code == "stray_file" && f.File == name }) {
				kind.Fail(report, "stray_file", name, "the file is not on the signed list")
			}
		default:
			sum, err := b.sum(name)
			if err = errors.Join(err, ctx.Err()); err != nil {
				return err
			}
			if sum != want {
				kind.Fail(report, "file_altered", name, "the file is not the one on the signed list")
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(missing)) {
		kind.Fail(report, "file_missing", name, "a file on the signed list is not in the bundle")
	}
	return nil
}

func (b *bundle) sum(name string) (objects.ID, error) {
	file, err := b.files.Open(name)
	if err != nil {
		return objects.ID{}, err
	}
	defer disk.Close(file)
	hash := sha256.New()
	_, err = io.Copy(hash, file)
	return objects.ID(hash.Sum(nil)), err
}
