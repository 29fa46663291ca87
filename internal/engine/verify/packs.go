package verify

import (
	"context"
	"errors"
	"path"
	"path/filepath"
	"strings"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/seqs"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

// PackReport is the result of checking one pack on its own.
type PackReport struct {
	File     string            `json:"file"`
	Shard    string            `json:"shard_id"`
	First    uint64            `json:"first_seq"`
	Entries  uint64            `json:"entries"`
	Frames   int               `json:"frames"`
	Bytes    int64             `json:"bytes"`
	Findings []verdict.Finding `json:"findings"`
}

// VerifyPacks checks the checksums, hashes, links, signatures and index of the
// given packs, or of all. It does not judge authority or completeness: Verify does.
func (rd *Reader) VerifyPacks(ctx context.Context, paths ...string) (reports []PackReport, err error) {
	identity, err := rd.Identity()
	if err != nil {
		return nil, err
	}
	all := len(paths) == 0
	if all {
		err := disk.Walk(rd.Files.FS, chain.PacksDir, func(name string, _ int64) error {
			if path.Ext(name) == ".pack" {
				paths = append(paths, name)
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	reports = []PackReport{}
	for _, name := range paths {
		report, err := rd.verifyPack(ctx, identity, name)
		if all && errors.Is(err, fault.ErrNotFound) { // a stray, or closed or merged meanwhile
			continue
		} else if err != nil {
			return nil, err
		}
		reports = append(reports, report)
	}
	return reports, nil
}

// openByPath opens a pack named from the repository's root or the working directory.
func (rd *Reader) openByPath(name string) (p *chain.PackFile, err error) {
	inside := filepath.ToSlash(name)
	if absolute, err := filepath.Abs(name); err == nil && strings.HasPrefix(absolute, rd.Dir()+string(filepath.Separator)) {
		inside = filepath.ToSlash(absolute[len(rd.Dir())+1:])
	}
	if stem, isIndex := strings.CutSuffix(inside, ".idx"); isIndex {
		inside = stem + ".pack"
	}
	shard := path.Base(path.Dir(inside))
	if objects.CheckShardName(shard) == nil && inside == chain.OpenPackPath(shard) {
		p, err = rd.Files.OpenOpenPack(shard)
	} else if closed, ok := chain.ParsePackName(shard, path.Base(inside)); ok && objects.CheckShardName(shard) == nil && inside == closed.Path() {
		p, err = rd.Files.OpenPackFile(inside, closed)
	}
	if p == nil && (err == nil || disk.Missing(err)) {
		return nil, fault.NotFound("%s is not a pack of this repository", name).WithHint("list the packs with: dsm verify-pack")
	}
	return p, err
}

func (rd *Reader) verifyPack(ctx context.Context, identity journal.Identity, name string) (PackReport, error) {
	p, err := rd.openByPath(name)
	if err != nil {
		return PackReport{}, err
	}
	defer p.Close()
	r, err := rd.QuickJournal()
	if err != nil {
		return PackReport{}, err
	}
	report := PackReport{File: p.Path, Shard: p.Shard, Bytes: p.Size()}
	if p.First != seqs.Unbounded {
		report.First = p.First
	}
	var claims []journal.Claim
	if r.Shard(p.Shard).Truncations > 0 { // a truncation stands in for a signature
		if r, err = rd.FullJournal(); err != nil {
			return report, err
		}
		for _, claim := range r.History(p.Shard).Claims {
			if claim.Vouches && claim.Size > report.First && claim.Size <= p.End && !p.IsOpen() {
				claims = append(claims, claim)
			}
		}
	}
	c, blocks, err := rd.Files.CheckPack(ctx, p, identity, report.First, claims)
	if report.Frames = blocks; err != nil {
		return report, err
	}
	if report.Entries = c.Next - report.First; c.Result.Status == verdict.OK && !p.IsOpen() {
		p.Bytes = p.Size()
		if err := rd.Files.JudgeIndex(c.Result, p.PackName); err != nil {
			return report, err
		}
	}
	report.Findings = c.Result.Findings
	return report, nil
}
