package govern

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/govern/rule"
	"github.com/dsmlog/dsm/objects"
)

// Adopt returns the agent as which a recorder on this machine should sign, so that a
// policy will bind it: the one of that name, which it registers if need be. A name whose
// key is elsewhere gets a number. It returns "" unless s signs as an admin.
func Adopt(ctx context.Context, s *store.Store, name, shard string, dryRun bool) (string, error) {
	if !signsAsAdmin(s) {
		return "", nil
	}
	r, err := Load(ctx, s)
	if err != nil {
		return "", err
	}
	stages, err := s.Reader().Succession(shard)
	if err != nil {
		return "", err
	}
	agent := name
	for n := 2; len(r.keysOf(agent)) > 0 && (r.identities[agent] == nil || !r.hasKeyHere(s, agent)); n++ {
		agent = fmt.Sprint(name, "-", n)
	}
	e, known := Enrolment{Agent: agent}, r.identities[agent]
	for _, stage := range stages {
		if !slices.ContainsFunc(r.activeKeysOf(agent), func(k journal.Key) bool { return k.Covers(stage.Shard) }) {
			e.Shards = append(e.Shards, stage.Shard)
		}
	}
	// To register a revoked agent would reinstate it.
	if dryRun || known != nil && (known.Revoked || len(e.Shards) == 0) {
		return agent, nil
	}
	if _, err = Register(ctx, s, e); err == nil {
		OwnSigner(s.Dir(), s, agent, shard) // which is remembered, in case the first event meets an outage
	}
	return agent, err
}

// OwnSigner returns name if that agent's recorder should sign as it without being told to:
// the agent is registered in dir and its key is here, or a policy is known to bind it. Else it returns "".
// s is nil if the repository in dir cannot be opened.
func OwnSigner(dir string, s *store.Store, name, shard string) string {
	return ownSigner(dir, s, name, shard, true)
}

// PeekOwnSigner is [OwnSigner], and leaves no note of the answer.
func PeekOwnSigner(dir, name, shard string) string {
	s, _ := store.Open(dir, store.Options{}) // a handle that only reads holds no file
	return ownSigner(dir, s, name, shard, false)
}

func ownSigner(dir string, s *store.Store, name, shard string, remember bool) string {
	if noteFor(dir, name, shard).exists() { // a repository or a key that is away must not set it free
		return name
	}
	// Each signer has a spool of its own, so the answer must hold through an outage.
	note := noteFor(dir, name+" unasked in "+shard, shard)
	remembered := note.exists()
	own := isOwnSigner(s, name, shard, remembered)
	if remember && own != remembered {
		note.set(own)
	}
	if !own {
		return ""
	}
	return name
}

func isOwnSigner(s *store.Store, name, shard string, remembered bool) bool {
	if s == nil {
		return remembered
	}
	state, err := s.Reader().SoundJournal()
	if err != nil {
		return remembered
	}
	registered := slices.ContainsFunc(state.Keys, func(k journal.Key) bool {
		return k.Agent == name && k.Role == journal.Writer && k.Status == journal.Active && k.Covers(DecisionsPrefix+k.Agent)
	})
	if !registered || remembered {
		return registered
	}
	_, _, err = signerOf(s.As(name), shard)
	return err == nil
}

func signsAsAdmin(s *store.Store) bool {
	state, err := s.Reader().SoundJournal()
	if err != nil {
		return false
	}
	key, _ := s.Admin(state, "")
	return key != nil
}

// hasKeyHere reports whether this user holds an active key of that name.
func (r *Rules) hasKeyHere(s *store.Store, name string) bool {
	options := s.Options
	options.Agent, options.Key = name, nil
	other, err := store.Open(s.Dir(), options)
	if err != nil {
		return false
	}
	defer other.Close()
	_, err = other.Signer()
	return err == nil
}

// Exposure returns a warning if any of the agents runs as a user who also holds a key
// that can answer for it, or else "".
func (r *Rules) Exposure(s *store.Store, agents ...string) string {
	for _, agent := range agents {
		if r.identities[agent] == nil || !r.hasKeyHere(s, agent) {
			continue
		}
		for _, key := range sortedValues(r.keys) {
			if (key.Role == journal.Admin || key.Agent == r.identities[agent].Owner) && r.hasKeyHere(s, key.Agent) {
				return fmt.Sprintf("the key of %q is in the same folder as that of the agent %q, which could use it to approve its own calls or change the rules", key.Agent, agent)
			}
		}
	}
	return ""
}

// Remarks returns what an owner may not expect of a policy that is in force.
func (r *Rules) Remarks(policy objects.ID) (remarks []string) {
	for _, entry := range r.policies {
		if entry.ID == policy {
			remarks = r.remarksOn(entry.Owner, entry.Policy)
		}
	}
	return remarks
}

func (r *Rules) remarksOn(owner string, p *Policy) (remarks []string) {
	own := r.agentsOf(owner)
	slices.Sort(own)
	for _, name := range p.Agents {
		if strings.Contains(name, "*") || slices.Contains(own, name) {
			continue
		}
		remark := fmt.Sprintf(`"agents" lists %q, which is no agent of %q`, name, owner)
		if near := rule.Nearest(name, own); near != "" {
			remark += fmt.Sprintf(": did you mean %q?", near)
		}
		remarks = append(remarks, remark)
	}
	if len(own) == 0 {
		remarks = append(remarks, fmt.Sprintf("%q has no agent yet, so the policy binds nobody: dsm hook install AGENT, or dsm identity register NAME", owner))
	}
	if p.AllowedSources != nil || p.AllowedShards != nil || p.MaxActions != nil {
		remarks = append(remarks, `only "dsm audit" applies "allowed_sources", "allowed_shards" and "max_actions_per_session"`)
	}
	return remarks
}
