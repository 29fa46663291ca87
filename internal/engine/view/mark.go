package view

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/local"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

// memory is a handle's way to this user's mark. Only a repository that was opened
// by its path has one.
type memory struct {
	Dir string

	mu sync.Mutex
	// site was last found to be unmarked, or marked with identity.
	site     *local.Site
	identity objects.ID
	claimed  *local.Mark
	// found is the mark that a reader has looked up, and looked says that it has tried.
	found  *local.Mark
	looked bool
}

// Admit refuses to write to a repository that stands where another was marked.
func (m *memory) Admit(identity objects.ID) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.locate(identity)
}

func (m *memory) locate(identity objects.ID) error {
	if m.Dir == "" || identity.IsZero() || m.site != nil && m.identity == identity {
		return nil
	}
	m.site, m.identity, m.claimed = nil, identity, nil
	site, err := local.Locate(m.Dir)
	if err != nil {
		return nil //nolint:nilerr // with no configuration folder nothing is remembered
	}
	if f := swapped(site, identity); f != nil {
		return fault.Refused("%s: %s", m.Dir, f.Message).WithHint("%s", f.Hint)
	}
	m.site = site
	return nil
}

// Claim returns the mark that a writer keeps, or nil if none can be kept.
func (m *memory) Claim(identity objects.ID) *local.Mark {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.locate(identity) != nil || m.site == nil || m.identity != identity {
		return nil
	}
	if m.claimed == nil {
		m.claimed, _ = m.site.Claim(identity)
	}
	return m.claimed
}

// Update changes a shard's tips if it can. Failing to do so fails nothing.
func (m *memory) Update(identity objects.ID, shard string, change func([]local.Tip) []local.Tip) (done bool) {
	for range 2 { // the mark may have been forgotten since it was claimed
		mark := m.Claim(identity)
		if mark == nil || mark.Update(shard, change) == nil {
			return mark != nil
		}
		m.mu.Lock()
		m.site = nil
		m.mu.Unlock()
	}
	return false
}

// RefuseSwapped is [memory.Admit] for a writer that has not read the journal yet.
func (v *View) RefuseSwapped() error {
	if v.Memory.Dir == "" {
		return nil
	}
	r, err := v.QuickJournal()
	if err != nil {
		return err
	}
	return v.Memory.Admit(r.Identity.ID)
}

// own returns the mark of this path, or nil, and the identity that it is of.
func (m *memory) own() (*local.Mark, objects.ID) {
	if m.Dir == "" {
		return nil, objects.ID{}
	}
	site, err := local.Locate(m.Dir)
	if err != nil {
		return nil, objects.ID{}
	}
	return site.Mark(site.Identity()), site.Identity()
}

// keeper returns where this user keeps the journal's state, or nil: in the mark of some
// identity, or for a mirror where a transfer has put it.
func (m *memory) keeper(mirror bool) (*local.Keeper, objects.ID) {
	if mirror {
		return local.KeeperOfCopy(m.Dir, false), objects.ID{}
	}
	mark, identity := m.own()
	return mark.Keeper(), identity
}

// held returns the mark that the repository is held to, or nil. A mirror has only that of its own path.
func (m *memory) held(mirror bool) *local.Mark {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.claimed != nil || m.Dir == "" {
		return m.claimed
	}
	if m.found == nil {
		if site, err := local.Locate(m.Dir); err == nil {
			if m.found = site.Mark(site.Identity()); m.found == nil && !mirror && !m.looked {
				m.found = site.Mark(local.IdentityOf(m.Dir)) // it may have been moved
			}
		}
		m.looked = true
	}
	return m.found
}

// swapped returns the finding for a repository that stands where another was marked, or nil.
func swapped(site *local.Site, identity objects.ID) *verdict.Finding {
	marked := site.Identity()
	if marked.IsZero() || identity.IsZero() || marked == identity {
		return nil
	}
	return &verdict.Finding{Code: "identity_changed",
		Message: fmt.Sprintf("this is not the repository that this user wrote at this path: its identity is %s, and was %s", identity.Short(), marked.Short()),
		Hint:    "put the right one back or, if you replaced it yourself, run: dsm doctor --forget"}
}

// Recollection is what the mark says of a repository. It is taken before the
// repository is read, so that a live writer can only put the repository ahead.
type Recollection struct {
	Swap *verdict.Finding
	Tips map[string][]local.Tip
}

// Recollect reads the tips of the journal and of the given shards, or of all.
func (v *View) Recollect(shards ...string) (r Recollection) {
	dir := v.Memory.Dir
	if dir == "" {
		return r
	}
	site, err := local.Locate(dir)
	if err != nil || v.MirrorFS != nil && site.Identity().IsZero() {
		return r
	}
	// The engine's own reading decides, since it is the one that the verdict is on.
	identity, _ := v.Files.FirstEntry()
	// A mirror is behind its origin by nature, unless it was put in the origin's place.
	if r.Swap = swapped(site, identity.ID); v.MirrorFS != nil && site.Identity() != identity.ID {
		return r
	}
	mark := site.Mark(identity.ID)
	if len(shards) == 0 {
		shards = mark.Shards()
	}
	r.Tips = map[string][]local.Tip{}
	shards = append(slices.Clip(shards), journal.Shard)
	tips := make([][]local.Tip, len(shards))
	_ = eachShard(v, len(shards), func(i int) error { // the work cannot fail
		if objects.CheckShardName(shards[i]) == nil {
			tips[i] = mark.Tips(shards[i])
		}
		return nil
	})
	for i, shard := range shards {
		if len(tips[i]) > 0 {
			r.Tips[shard] = tips[i]
		}
	}
	return r
}

// WithShards adds to names the shards that the mark knows, other than the journal.
func (r Recollection) WithShards(names []string) []string {
	names = slices.DeleteFunc(slices.AppendSeq(names, maps.Keys(r.Tips)), func(name string) bool { return name == journal.Shard })
	slices.Sort(names)
	return slices.Compact(names)
}

// Excused reports whether a truncation since the tip was written has put its loss on record.
func Excused(tip local.Tip, cuts []journal.Cut) bool {
	return slices.ContainsFunc(cuts[min(tip.Cuts, len(cuts)):], func(cut journal.Cut) bool { return cut.OldSize >= tip.Size })
}

// Holds reports whether a shard that ends at end has a tip among its entries.
func Holds(files *chain.Files, shard string, end journal.Mark, tip local.Tip) (bool, error) {
	if tip.Size >= end.Size {
		return tip.Size == end.Size && tip.ID == end.Tip, nil
	}
	id, err := files.IDAt(shard, tip.Size-1)
	return id == tip.ID, err
}

// furthestLost returns the largest tip that a shard lacks with no excuse, or the zero Tip.
func furthestLost(files *chain.Files, shard string, end journal.Mark, tips []local.Tip, cuts []journal.Cut) (lost local.Tip, err error) {
	for _, tip := range tips {
		if tip.Size <= lost.Size || Excused(tip, cuts) {
			continue
		}
		if held, err := Holds(files, shard, end, tip); err != nil {
			return local.Tip{}, err
		} else if !held {
			lost = tip
		}
	}
	return lost, nil
}

func behindMark(shard string, size uint64, lost local.Tip) verdict.Finding {
	f := verdict.Finding{Code: "behind_local_mark", Seq: new(min(size, lost.Size-1)),
		Hint: "put back a copy that has those entries, or put the loss on record with: dsm reconcile --allow-truncation --reason TEXT"}
	f.Message = fmt.Sprintf("this user had written %q up to entry %d by %s", shard, lost.Size-1, lost.Time.Format(time.RFC3339))
	if size < lost.Size {
		f.Message += fmt.Sprintf(", and its size is now %d, not %d: it was rolled back", size, lost.Size)
	} else {
		f.Message += fmt.Sprintf(", and that entry is no longer %s: it was rolled back and then written to, or rewritten", lost.ID)
	}
	return f
}

func unreadableTip(err error) verdict.Finding {
	return verdict.Finding{Code: "behind_local_mark", Hint: fault.Hint(err), Message: fmt.Sprintf("an entry that this user wrote cannot be read: %v", err)}
}

// HoldToMark fails a finished check whose shard lacks one of this user's tips.
func (v *View) HoldToMark(c *chain.Check, state *journal.State, tips []local.Tip) (err error) {
	if c.Result.Pruned { // it was held to the mark when it was sealed
		return nil
	}
	// Of a damaged shard, say only what the other findings do not.
	if c.Result.Status != verdict.OK {
		tips = slices.DeleteFunc(slices.Clone(tips), func(tip local.Tip) bool { return tip.Size <= max(c.Next, c.Floor()) })
	}
	c.Lost, err = furthestLost(v.Files, c.Shard, journal.Mark{Size: c.Next, Tip: c.Tip}, tips, state.History(c.Shard).Cuts)
	if errors.Is(err, fault.ErrDamaged) || errors.Is(err, fault.ErrNotFound) { // cut or pruned meanwhile
		c.Result.Fail(verdict.Tampered, unreadableTip(err))
		return nil
	}
	if c.Lost.Size > 0 {
		c.Result.Fail(verdict.Tampered, behindMark(c.Shard, c.Next, c.Lost))
	}
	return err
}

// CheckMarkedShard is CheckShard, held to this user's tips. A shard that is missing
// altogether exists if one of them speaks of it.
func (v *View) CheckMarkedShard(ctx context.Context, state *journal.State, shard string, hooks chain.Hooks, tips []local.Tip) (*chain.Check, bool, error) {
	c, exists, err := v.CheckShard(ctx, state, shard, hooks)
	if err != nil {
		return nil, false, err
	}
	err = v.HoldToMark(c, state, tips)
	return c, exists || c.Lost.Size > 0, err
}

// CheckMark holds the journal and some shards, or all, to this user's mark, and verifies no shard. It
// returns the findings that [store.Store.Verify] would have about the mark.
func (v *View) CheckMark(shards ...string) (findings []verdict.Finding, err error) {
	return v.Recollect(shards...).Check(v, nil)
}

// Check is [View.CheckMark] for a caller that has just seen the end of some shards. One
// that ends soundly with its only tip is not read again.
func (r Recollection) Check(v *View, seen []ShardInfo) (findings []verdict.Finding, err error) {
	if r.Swap != nil {
		return []verdict.Finding{*r.Swap}, nil
	}
	settled := map[string]bool{}
	for _, info := range seen {
		tips := r.Tips[info.Name]
		settled[info.Name] = len(tips) == 1 && tips[0].Size == info.Entries && tips[0].ID == info.Tip && info.Problem == "" && info.PinStatus == verdict.PinnedOK
	}
	for _, shard := range slices.Sorted(maps.Keys(r.Tips)) {
		if settled[shard] {
			continue
		}
		f, err := v.checkTips(shard, r.Tips[shard], false)
		if f != nil || err != nil {
			f, err = v.checkTips(shard, r.Tips[shard], true)
		}
		if errors.Is(err, fault.ErrDamaged) {
			f = new(unreadableTip(err))
		} else if err != nil {
			return nil, err
		}
		if f != nil {
			findings = append(findings, *f)
		}
	}
	return findings, nil
}

// checkTips looks at a shard's end. It replays the journal only to look for an excuse.
func (v *View) checkTips(shard string, tips []local.Tip, excusing bool) (*verdict.Finding, error) {
	r, err := v.QuickJournal()
	if err != nil {
		return nil, err
	}
	if gone, err := v.PrunedAway(r.Shard(shard)); err != nil || gone {
		return nil, err
	}
	c, _, err := v.Files.CheckTip(r.State, shard)
	if err != nil {
		return nil, err
	}
	var cuts []journal.Cut
	if excusing { // after the shard, so that no truncation can come between
		if r, err = v.RecentJournal(); err != nil {
			return nil, err
		}
		cuts = r.History(shard).Cuts
	}
	lost, err := furthestLost(v.Files, shard, journal.Mark{Size: c.Next, Tip: c.Tip}, tips, cuts)
	if err != nil || lost.Size == 0 {
		return nil, err
	}
	return new(behindMark(shard, c.Next, lost)), nil
}
