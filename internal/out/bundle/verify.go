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
	"github.com/dsmlog/dsm/internal/engine/chain"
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

// bundle is an open one. Its Source is the repository inside.
type bundle struct {
	verify.Source
	manifest
	files *readfs.Tar
	list  list
	about verdict.Bundle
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

// open makes the repository inside readable, as the manifest describes it.
func (b *bundle) open() error {
	chosen, sizes := b.chosen(), map[string]uint64{}
	for _, name := range b.names() {
		if end := b.Ends[name]; end != nil {
			sizes[name] = end.Size
		}
	}
	join(verify.OpenBundle(b.files, chosen, b.names()...), &chosen, sizes)
	r := verify.OpenBundle(b.files, chosen, b.names()...)
	known, err := r.ShardNames()
	b.Source, b.about = r, verdict.Bundle{Created: b.Created, Signer: b.Signer.String(), Session: b.Session, Since: b.Since, Until: b.Until,
		LeftOut: append([]string{}, slices.DeleteFunc(known, func(name string) bool { return !r.Files.LeavesOut(name) })...)}
	return err
}

// outline holds the members to the list, and its signer to the journal. It reads no entry of a shard.
func (b *bundle) outline(ctx context.Context, options verify.Options) (*verdict.Report, error) {
	options.Shards = []string{journal.Shard}
	report, err := b.Source.Verify(ctx, options)
	if err != nil {
		return nil, err
	}
	return report, errors.Join(b.compareFiles(ctx, report), b.judgeSigner(report))
}

// inspect checks all shards whichever are asked for, since the list binds them together.
func (b *bundle) inspect(ctx context.Context, options verify.Options) (*verdict.Report, error) {
	for _, name := range options.Shards {
		if b.Reader().Files.LeavesOut(name) {
			return nil, fault.NotFound("the bundle does not hold the shard %q", name)
		}
	}
	asked := func(shard string) bool { return len(options.Shards) == 0 || slices.Contains(options.Shards, shard) }
	whole := options
	if options.Visit != nil {
		whole.VisitJournal = options.VisitJournal || slices.Contains(options.Shards, journal.Shard)
		whole.Visit = func(r *objects.Record) error {
			if r.Shard != journal.Shard && !asked(r.Shard) {
				return nil
			}
			return options.Visit(r)
		}
	}
	report, err := b.Verify(ctx, whole)
	if err != nil {
		return nil, err
	}
	report.Shards = slices.DeleteFunc(report.Shards, func(r *verdict.Shard) bool { return r.Status == verdict.OK && !asked(r.ID) })
	return report, b.compareFiles(ctx, report)
}

// Verify checks the repository inside against the manifest. It does not look at
// the list, which is written after the report that this feeds.
func (b *bundle) Verify(ctx context.Context, options verify.Options) (*verdict.Report, error) {
	options.Shards = b.names()
	report, err := kind.Inspect(ctx, b.Reader(), b.files, options)
	if err != nil {
		return nil, err
	}
	report.Bundle = new(b.about)
	if report.Against == 0 || !report.OK() { // or it tells of the kept checkpoint
		if report.Scope = scope; report.Trust != verdict.TrustPinned {
			report.Scope += unpinnedScope
		}
	}
	report.Scope += bundleScope
	for _, r := range report.AllShards() {
		mark := b.Ends[r.ID]
		if r.Status == verdict.OK && (r.Pruned != (mark == nil) || mark != nil && *mark != journal.Mark{Size: r.Total, Tip: r.Tip}) {
			kind.Fail(report, "manifest_mismatch", manifestFile, fmt.Sprintf("shard %q does not end where the manifest says", r.ID))
		}
	}
	return report, b.judgeSigner(report)
}

// judgeSigner requires an admin. Anyone else who has a copy could withhold bodies,
// cut the trail short and write the report.
func (b *bundle) judgeSigner(report *verdict.Report) error {
	admitted, err := b.Reader().Keys()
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
