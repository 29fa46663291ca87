package archive

import (
	"bytes"
	"context"
	"path"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/readfs"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pin"
	"github.com/dsmlog/dsm/refs"
	"github.com/dsmlog/dsm/verdict"
)

// Kind is a kind of tar file that holds a repository.
type Kind struct {
	// Noun is what messages call it.
	Noun string
	// Own are its members beside the repository.
	Own []string
	// Anchors says whether it may hold checkpoints.
	Anchors bool
}

// Inspect is fsck for the repository inside a tar file. Such a file is written
// whole, so what a crash would excuse fails here, and so does any member that
// the chosen shards do not account for.
func (k Kind) Inspect(ctx context.Context, s *verify.Reader, files *readfs.Tar, options verify.Options) (*verdict.Report, error) {
	vouched, visit := map[string]bool{chain.FormatFile: true}, options.Visit
	options.Visit = func(r *objects.Record) error {
		for _, blob := range r.Blobs {
			vouched[objects.BlobPath(blob.ID)] = true
		}
		if visit == nil {
			return nil
		}
		return visit(r)
	}
	report, err := s.Fsck(ctx, options)
	if err != nil {
		return nil, err
	}
	for _, shard := range append(slices.Clone(options.Shards), journal.Shard) {
		vouched[pin.Path(shard)], vouched[refs.Path(shard)], vouched[chain.PackDir(shard)+"/*.pack"] = true, true, true
	}
	for _, name := range files.Names() {
		unread := slices.ContainsFunc(report.Notes, func(f verdict.Finding) bool { return f.File == name })
		isPack := strings.HasSuffix(name, ".pack") && vouched[path.Dir(name)+"/*.pack"]
		isAnchor := k.Anchors && path.Dir(name) == chain.AnchorsDir
		if !slices.Contains(k.Own, name) && (unread || !vouched[name] && !isPack && !isAnchor) {
			k.Fail(report, "stray_file", name, "the "+k.Noun+" holds a file that nothing in it vouches for")
		}
	}
	report.Notes = slices.DeleteFunc(report.Notes, func(f verdict.Finding) bool { return f.Code == "stray_file" })
	for _, r := range report.AllShards() {
		r.Notes = slices.DeleteFunc(r.Notes, func(f verdict.Finding) bool { return f.Code == "index_missing" })
		for _, note := range r.Notes {
			if slices.Contains([]string{"leftover_pack", "torn_tail", "ref_torn"}, note.Code) {
				k.Fail(report, note.Code, note.File, "the "+k.Noun+" is not as it was written: "+note.Message)
			}
		}
		text, _ := disk.ReadFile(files, pin.Path(r.ID), 1<<10) // a missing pin has failed already
		if r.PinStatus == verdict.AheadOfPin || bytes.IndexByte(text, '\n') != len(text)-1 {
			k.Fail(report, "pin_mismatch", pin.Path(r.ID), "the "+k.Noun+" is not as it was written: a pin is not one line that names the tip")
		}
		for i := range r.Findings {
			// The remedies for a repository are of no use to whoever holds a file.
			if r.Status != verdict.Unsupported && !slices.Contains([]string{"untrusted_key", "checkpoint_contradicted", "forked", "rolled_back"}, r.Findings[i].Code) {
				r.Findings[i].Hint = k.remedy()
			}
		}
	}
	return report, nil
}

func (k Kind) remedy() string { return "use another copy of the " + k.Noun }

// Fail records that a tar file was altered.
func (k Kind) Fail(report *verdict.Report, code, file, message string) {
	report.Fail(verdict.Tampered, verdict.Finding{Code: code, File: file, Message: message, Hint: k.remedy()})
}

// Unreadable returns the verdict on a tar file in which no entry could be checked.
func (k Kind) Unreadable(code, file, message string) *verdict.Report {
	report := verdict.New(verdict.TrustRepository, "Nothing in the file could be checked.")
	k.Fail(report, code, file, message)
	return report
}
