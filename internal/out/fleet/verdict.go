package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/format/witness"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

// Unreached is the status of a place on which no verdict was reached.
const Unreached verdict.Status = "ERROR"

// Verdict is the dsm.fleet.v1 contract.
type Verdict struct {
	Schema string `json:"schema_version"`
	// Status is the gravest verdict that fails, or else Unreached, or else Unpinned
	// if any are Missing, or else OK.
	Status    verdict.Status `json:"status"`
	Failed    int            `json:"failed"`
	Unreached int            `json:"unreached"`
	// Repositories has one for each place.
	Repositories []*Member `json:"repositories"`
	// Missing are the keys that were given, and on which no repository rests. UnusedKeys has them without their names.
	Missing    Keys          `json:"missing"`
	UnusedKeys []keys.Public `json:"unused_keys"`
}

// Member is the verdict on one place. With an Error, it has only a status.
type Member struct {
	*verdict.Report
	// CopyOf is the name under which readers list the repository, if that is another place's.
	CopyOf string `json:"copy_of,omitempty"`
	Error  string `json:"error,omitempty"`
	Hint   string `json:"hint,omitempty"`
	// URL and Nested repeat Repository and Report, after [Verdict.Nest].
	URL    string          `json:"url,omitempty"`
	Nested *verdict.Report `json:"report,omitempty"`
}

// Nest adds the keys that the verdict on an S3 prefix has.
func (v *Verdict) Nest() {
	for _, m := range v.Repositories {
		if m.URL = m.Repository; m.Error == "" {
			m.Nested = m.Report
		}
	}
}

// Sole reports whether nothing was found under an S3 prefix, other than a repository at the prefix itself and tar files in that.
func (f *Fleet) Sole(prefix string) bool {
	first := f.places[0]
	if first.err != nil {
		return len(f.places) == 1 && !strings.HasSuffix(first.name, ".tar")
	}
	return !first.packed && len(first.name) <= len(prefix) && !slices.ContainsFunc(f.places[1:], func(p *place) bool { return !p.packed })
}

// Verify reaches a verdict on each place, and then holds the copies of each repository to one another.
func (f *Fleet) Verify(ctx context.Context, options verify.Options, m Monitor) (*Verdict, error) {
	return f.Reverify(ctx, new(Verdict), nil, options, m)
}

// Reverify is Verify that keeps an earlier verdict's members, for each repository of
// which no copy is new, gone or changed.
func (f *Fleet) Reverify(ctx context.Context, earlier *Verdict, changed func(place string) bool, options verify.Options, m Monitor) (*Verdict, error) {
	if options.Against != nil {
		return nil, fault.Invalid("--against needs one repository, since a checkpoint is of one")
	}
	options.Keys, options.Progress, options.Outside.Silence = f.Keys.Publics(), nil, new(witness.Silence)
	v := &Verdict{Schema: "dsm.fleet.v1", Repositories: make([]*Member, len(f.places))}
	kept, fresh := map[string]*Member{}, make([]bool, len(f.places))
	for _, member := range earlier.Repositories {
		kept[member.Repository] = member
	}
	judge := func(progress func(done, total uint64), due func(*place) bool) error {
		return f.inParallel(ctx, len(f.places), progress, func(i int) error {
			if !fresh[i] && due(f.places[i]) {
				v.Repositories[i], fresh[i] = f.places[i].judge(ctx, options, m), true
			}
			return nil
		})
	}
	if err := judge(f.Progress, func(p *place) bool { return kept[p.name] == nil || changed(p.name) }); err != nil {
		return nil, err
	}
	touched := map[objects.ID]bool{}
	for i, p := range f.places {
		if fresh[i] {
			touched[v.Repositories[i].Identity] = true
		} else {
			v.Repositories[i] = kept[p.name]
		}
	}
	for _, member := range earlier.Repositories {
		touched[member.Identity] = touched[member.Identity] || !slices.Contains(v.Repositories, member)
	}
	err := judge(nil, func(p *place) bool { return touched[kept[p.name].Identity] })
	if err != nil {
		return nil, err
	}
	identities := make([]objects.ID, len(f.places))
	for i, member := range v.Repositories {
		identities[i] = member.Identity
	}
	groups := f.copiesAmong(identities)
	err = f.inParallel(ctx, len(groups), nil, func(i int) error {
		if !slices.ContainsFunc(groups[i], func(at int) bool { return fresh[at] }) {
			return nil
		}
		r := f.repository(groups[i])
		var members []*Member
		for _, at := range groups[i] {
			members = append(members, v.Repositories[at])
		}
		r.judge(ctx, members, options, m)
		return nil
	})
	v.conclude(f.Keys)
	return v, err
}

func (p *place) judge(ctx context.Context, options verify.Options, m Monitor) *Member {
	report, err := m.dated(func(options verify.Options) (*verdict.Report, error) { return p.verify(ctx, options) }, options)
	member := &Member{Report: report}
	if err != nil {
		member.Report = verdict.New(verdict.TrustRepository, "Nothing there could be checked.")
		member.refuse(err)
	}
	member.Repository = p.name
	// The other machines' keys are no news.
	member.Notes = append([]verdict.Finding{}, slices.DeleteFunc(member.Notes, func(f verdict.Finding) bool { return f.Code == "unused_key" })...)
	return member
}

func (m *Member) refuse(err error) {
	m.Status, m.Error, m.Hint = statusOf(err), err.Error(), fault.Hint(err)
}

// judge adds to the verdicts on the copies what only all of them together show.
func (r *Repository) judge(ctx context.Context, members []*Member, options verify.Options, m Monitor) {
	var lineage []keys.Public
	trusted := slices.ContainsFunc(members, func(member *Member) bool { return member.Trust == verdict.TrustPinned })
	for i, member := range members {
		if trusted && member.Trust != verdict.TrustPinned && len(member.Lineage) > 0 { // it is from before a rotation
			options.Keys = member.Lineage[:1]
			*member = *r.copies[i].judge(ctx, options, m)
		}
		if lineage = append(lineage, member.Lineage...); i > 0 {
			member.CopyOf = r.Name
		}
	}
	newest := slices.MaxFunc(members, func(a, b *Member) int { return a.Last.Compare(b.Last) }).Last
	for _, member := range members {
		member.Machine = r.keys.machine(lineage)
		m.judgeAge(member.Report, newest)
	}
	if len(members) > 1 {
		r.compare(members)
	}
	if !slices.ContainsFunc(r.copies, func(p *place) bool { return !p.packed }) {
		r.judgePart(members, options.Shards, m)
	}
	for _, member := range members {
		if member.Error == "" {
			m.failNotes(member.Report)
		}
	}
}

// judgePart tells when tar files are all that is here of a trail, and leave some of it out. That
// fails where a machine was looked for: by its age, or by its key if only archives are left.
func (r *Repository) judgePart(members []*Member, shards []string, m Monitor) {
	var absent []string
	r.read(func(src verify.Source) (err error) { absent, err = absentFrom(src, shards); return err }) // the members tell of damage
	if len(absent) == 0 {
		return
	}
	f := verdict.Finding{Code: "partial_trail", Message: partialTrail(absent), Hint: "have its machine push the whole repository here"}
	if m.MaxAge > 0 || len(r.keys) > 0 && !slices.ContainsFunc(members, func(member *Member) bool { return member.Bundle != nil }) {
		members[0].Fail(verdict.Unpinned, f)
	} else {
		members[0].Notes = append(members[0].Notes, f)
	}
}

// compare fails both sides of a fork, and a sound copy that could not be compared.
func (r *Repository) compare(members []*Member) {
	u := r.unite()
	defer u.close()
	for _, member := range members {
		u.noteUnapplied(member)
		u.noteBehind(member)
	}
	for _, p := range u.noted() {
		forked, isFork := errors.AsType[*fork](p.Err)
		for _, member := range members {
			if isFork && slices.Contains(forked.places[:], member.Repository) {
				member.Fail(verdict.Tampered, forked.finding())
			} else if member.Repository == p.Place && member.OK() {
				member.refuse(p.Err)
			}
		}
	}
}

func (v *Verdict) conclude(trusted Keys) {
	var statuses []verdict.Status
	var used []keys.Public
	for _, m := range v.Repositories {
		if statuses, used = append(statuses, m.Status), append(used, m.Lineage...); m.Status == Unreached {
			v.Unreached++
		} else if !m.OK() {
			v.Failed++
		}
	}
	v.Missing = trusted.without(used)
	v.Status, v.UnusedKeys = overall(statuses, v.Missing), append([]keys.Public{}, v.Missing.Publics()...)
}

func overall(statuses []verdict.Status, missing Keys) verdict.Status {
	worst := verdict.OK
	for _, status := range statuses {
		if status != Unreached {
			worst = worst.Worse(status)
		}
	}
	switch {
	case worst != verdict.OK:
		return worst
	case slices.Contains(statuses, Unreached):
		return Unreached
	case len(missing) > 0:
		return verdict.Unpinned
	}
	return verdict.OK
}

func statusOf(err error) verdict.Status {
	switch {
	case errors.Is(err, fault.ErrUnsupported):
		return verdict.Unsupported
	case errors.Is(err, fault.ErrDamaged):
		return verdict.Tampered
	case errors.Is(err, fault.ErrRefused):
		return verdict.Untrusted
	case errors.Is(err, fault.ErrNotFound):
		return verdict.Unpinned
	}
	return Unreached
}

// Headline sums the verdict up. A repository passes if all its copies do.
func (v *Verdict) Headline() verdict.Headline {
	h := verdict.Headline{Status: string(v.Status), Passed: v.Status == verdict.OK}
	fails, lost := map[string]bool{}, map[string]uint64{}
	for _, m := range v.Repositories {
		name := cmp.Or(m.CopyOf, m.Repository)
		fails[name], lost[name] = fails[name] || !m.OK(), max(lost[name], m.LostEvents)
		for _, subject := range m.Unchecked {
			if !slices.Contains(h.Unchecked, subject) {
				h.Unchecked = append(h.Unchecked, subject)
			}
		}
	}
	passed, lostEvents := 0, uint64(0)
	for name, failed := range fails {
		if lostEvents += lost[name]; !failed {
			passed++
		}
	}
	if h.Extent = fmt.Sprintf("%d of %s OK", passed, text.Count(len(fails), "repository", "repositories")); len(fails) < len(v.Repositories) {
		h.Extent += fmt.Sprintf(", in %d copies", len(v.Repositories))
	}
	if len(v.Missing) > 0 {
		h.Remarks = append(h.Remarks, fmt.Sprintf("%d missing", len(v.Missing)))
	}
	if lostEvents > 0 {
		h.Remarks = append(h.Remarks, text.Count(lostEvents, "event", "events")+" lost in gaps")
	}
	return h
}
