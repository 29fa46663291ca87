package daryl

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/verdict"
)

const scope = "Daryl signs nothing: whoever can write this directory can rewrite a chain together with its pin. " +
	"No hash covers an entry's id or version. Nothing shows that the recorded content is true."

// Verify checks the chosen shards, or all of them, against their pins and seals.
func (d *Dir) Verify(ctx context.Context, opts verify.Options) (*verdict.Report, error) {
	report, _, err := d.verify(ctx, opts, 0)
	return report, err
}

// verification is one shard's check.
type verification struct {
	*shard
	linkage *linkage
	// reconciled are the notes on what Daryl's reconcile left.
	reconciled []verdict.Finding
	// extents are the bytes that were judged, if sums were asked for.
	extents []extent
}

func (d *Dir) verify(ctx context.Context, opts verify.Options, want detail) (*verdict.Report, []*verification, error) {
	report := verdict.New(verdict.TrustUnsigned, scope)
	checks, err := d.plan(report, opts.Shards)
	if err != nil {
		return nil, nil, err
	}
	var done, total uint64
	for _, v := range checks {
		if v.linkage.pin != nil {
			total += v.linkage.pin.count
		}
	}
	advance := func(entries int) {
		if done += uint64(entries); opts.Progress != nil {
			opts.Progress(done, total)
		}
	}
	for _, v := range checks {
		if err := v.run(ctx, want, opts, advance); err != nil {
			return nil, nil, err
		}
		if len(opts.Keys) > 0 {
			v.linkage.Fail(verdict.Untrusted, verdict.Finding{
				Code: "unsigned", Message: "a key was given, but Daryl's entries carry no signature", Hint: "verify without --key",
			})
		}
		report.Add(v.linkage.Shard)
	}
	if report.OK() && len(checks) == 0 {
		report.Fail(verdict.Unpinned, verdict.Finding{Code: "nothing_to_verify", Message: "there is no shard and no pin in " + d.path})
	}
	return report, checks, nil
}

// plan reads the pins and seals. They are read before any segment is listed, so
// that a running writer can only put a chain ahead of them.
func (d *Dir) plan(report *verdict.Report, ids []string) ([]*verification, error) {
	seals, err := d.seals(report)
	if err != nil {
		return nil, err
	}
	shards, err := d.shards()
	if err != nil {
		return nil, err
	}
	reconciled, err := d.reconcileNotes()
	if err != nil {
		return nil, err
	}
	var checks []*verification
	for _, s := range shards {
		if len(ids) > 0 && !slices.Contains(ids, s.id) {
			continue
		}
		pin, err := s.pin()
		if err != nil {
			return nil, err
		}
		checks = append(checks, &verification{shard: s, linkage: newChain(s.id, pin, seals[s.id]), reconciled: reconciled[s.id]})
	}
	if len(ids) == 0 {
		ids = slices.Sorted(maps.Keys(seals))
	}
	for _, id := range ids {
		if !slices.ContainsFunc(checks, func(v *verification) bool { return v.id == id }) {
			report.Add(d.missing(id, seals[id] != nil))
		}
	}
	return checks, nil
}

// missing is the verdict on a shard of which nothing is left. With no journal to
// ask, a wrong name cannot be told from a deletion.
func (d *Dir) missing(id string, sealed bool) *verdict.Shard {
	f := verdict.Finding{Code: "shard_not_found", Message: "there is no such shard: the name is wrong, or it was deleted with its pin", Hint: d.command("list-shards")}
	if sealed {
		f.Code, f.Message, f.File = "shard_missing", "the shard was sealed, but now has no file and no pin", sealRegistry
	}
	s := verdict.NewShard(id, verdict.TrustUnsigned)
	s.Fail(verdict.Tampered, f)
	return s
}

func (v *verification) run(ctx context.Context, want detail, opts verify.Options, advance func(entries int)) error {
	files, shadowed, err := v.files()
	if err != nil {
		return err
	}
	if opts.Visit != nil {
		want |= withRecords
	}
	c, links := v.linkage, targets{}
	err = v.scan(ctx, v.dir.batches(files, place{}), want, func(b *batch) error {
		if want&withSums != 0 {
			v.extents = append(v.extents, b.extent(c.Total))
		}
		for i := range b.entries {
			e := &b.entries[i]
			if opts.Visit != nil && e.mapped != nil {
				if err := opts.Visit(links.place(e.mapped, c.Total)); err != nil {
					return err
				}
			}
			c.add(b, e)
		}
		if b.torn > 0 {
			c.Note(verdict.Finding{
				Code: "torn_tail", Message: fmt.Sprintf("the last %d bytes are a half-written line, which is not an entry", b.torn),
				File: b.file, Line: b.end().line + 1, Hint: "remove them before Daryl appends again, or its next entry will be unreadable",
			})
		}
		c.bytes += int64(len(b.data))
		advance(len(b.entries))
		return nil
	})
	if err != nil {
		return err
	}
	c.finish()
	v.noteSurroundings(shadowed)
	return nil
}

// noteSurroundings reports what the directory says about a shard beyond its chain.
func (v *verification) noteSurroundings(shadowed string) {
	c := v.linkage
	if shadowed != "" {
		c.Note(verdict.Finding{
			Code: "shadowed_file", File: shadowed,
			Message: "this file was not checked: the shard's segments start a chain of their own, and Daryl reads only them",
		})
	}
	if len(v.siblings) > 0 {
		c.Note(verdict.Finding{
			Code: "shared_folder", File: folder(v.id),
			Message: fmt.Sprintf("the folder also holds %q, whose lines are checked as a chain of their own", v.siblings),
		})
	}
	for _, note := range v.reconciled {
		if c.Note(note); note.Code == truncationAccepted {
			c.Truncations++
		}
	}
}
