package view

import (
	"sync"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/local"
	"github.com/dsmlog/dsm/objects"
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
