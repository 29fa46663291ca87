package govern

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/local"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
)

// Binds reports whether an agent's recorders enforce with no flag. A policy that
// was revoked still binds: that is how an owner stops all their agents.
func (r *Rules) Binds(agent string) bool {
	known := r.identities[agent]
	return known != nil && (known.Revoked || r.hasSetPolicy[known.Owner])
}

// binding follows whether the rules bind one recorder's signer. It takes no lock, so
// a stuck writer cannot change the answer. One goroutine uses it at a time.
type binding struct {
	// agent is the name that the recorder was told to sign as, or "".
	agent string
	// note is for the repository in dir.
	dir  string
	note boundNote
	// bound is the answer for the signer and the files in asOf.
	bound bool
	asOf  objects.ID
}

// holds answers for the repository in dir. s is nil if that cannot be opened.
func (b *binding) holds(dir string, s *store.Store, shard string) bool {
	if dir != b.dir {
		b.dir, b.note = dir, noteFor(dir, b.agent, shard)
	}
	remembered := b.note.exists()
	if s == nil {
		return remembered
	}
	if started, err := s.Reader().HasStarted(rulesShard); err != nil || !started && !remembered {
		return remembered
	}
	key, agent, err := signerOf(s, shard)
	if err != nil { // a key that is gone or revoked must not set its agent free
		if agent = b.agent; agent == "" || errors.Is(err, view.ErrUnsigned) {
			return remembered && !errors.Is(err, view.ErrUnsigned)
		}
	}
	if err := b.lookUp(s, key, agent); err != nil {
		return remembered || mayBeBound(s, agent)
	}
	if b.bound != remembered {
		b.note.set(b.bound)
	}
	return b.bound
}

func signerOf(s *store.Store, shard string) (*keys.Private, string, error) {
	stages, err := s.Reader().Succession(shard)
	if err != nil {
		return nil, "", err
	}
	return s.SignerOf(stages[len(stages)-1].Shard)
}

// lookUp replays the rules only if their files have changed. That they do not bind
// is cached under the signer's key, which may be nil.
func (b *binding) lookUp(s *store.Store, key *keys.Private, agent string) error {
	files, err := s.Files().Fingerprint(rulesShard)
	asOf := objects.Sum(append(files[:], agent...))
	if err != nil || asOf == b.asOf {
		return err
	}
	statement, cache := []byte("dsm unbound v1\n"+asOf.String()+"\n"), ""
	if key != nil {
		cache = "unbound-" + key.Public().String()[:16]
		// A note says that they once did, so a rollback may have brought the cache back.
		if signature := s.Files().ReadCache(cache); len(signature) == keys.SignatureSize && !b.note.exists() && key.Public().Verify(statement, signature) {
			b.bound, b.asOf = false, asOf
			return nil
		}
	}
	// That they bind needs no signature: it only has the gate asked, which checks the rules itself.
	name := objects.Sum([]byte(agent))
	boundCache := "bound-" + hex.EncodeToString(name[:8])
	if b.note.exists() && bytes.Equal(s.Files().ReadCache(boundCache), files[:]) {
		b.bound, b.asOf = true, asOf
		return nil
	}
	r, err := Load(context.Background(), s)
	if err != nil {
		return err
	}
	if b.bound, b.asOf = r.Binds(agent) || r.fallsShortOf(s, agent), asOf; r.Binds(agent) {
		s.Files().WriteCache(boundCache, files[:])
	} else if !b.bound && key != nil {
		s.Files().WriteCache(cache, key.Sign(statement))
	}
	return nil
}

// fallsShortOf reports whether the rules have lost what the agent's last decision saw.
func (r *Rules) fallsShortOf(s *store.Store, agent string) bool {
	if checkAgentName(agent) != nil {
		return false
	}
	last, _ := lastDecision(s, DecisionsPrefix+agent) // damage there says nothing of the rules
	_, err := r.tallyAfter(last)
	return err != nil
}

// mayBeBound is the answer when the rules do not verify. It clears a signer that was
// never given an agent's rights, and rules that can be read and only register agents.
func mayBeBound(s *store.Store, agent string) bool {
	known, _ := s.Reader().Keys() // with a failing journal they are still the best guess
	if !slices.ContainsFunc(known, func(k journal.Key) bool {
		return k.Agent == agent && k.Role != journal.Admin && k.Covers(DecisionsPrefix+agent)
	}) {
		return false
	}
	for entry, err := range s.Log(rulesShard, chain.Query{}) {
		if err != nil || entry.Type != new(registration).entryType() {
			return true
		}
	}
	return false
}

// boundNote is the path of a file, outside the repository, that says that the rules
// bind a signer. Without it, moving the repository away would lift the policy.
// It is "" where this user has no configuration folder.
type boundNote string

// noteFor knows a signer by its agent's name, or else by all that picks its key.
func noteFor(dir, agent, shard string) boundNote {
	folder, err := local.SpoolDir(dir)
	if err != nil {
		return ""
	}
	signer := "as " + agent
	if agent == "" {
		ring, _ := keys.DefaultRing() // with none, the shard is all
		signer = "for " + shard + " from " + ring.Path(keys.Public{})
	}
	name := objects.Sum([]byte(signer))
	return boundNote(filepath.Join(folder, "bound-"+hex.EncodeToString(name[:16])))
}

func (n boundNote) exists() bool {
	_, err := os.Lstat(string(n))
	return err == nil
}

// set fails nothing, as for a mark: the next recorder tries again.
func (n boundNote) set(bound bool) {
	if !bound {
		_ = os.Remove(string(n))
	} else if n != "" && disk.MakeRoot(filepath.Dir(string(n)), 0o700) == nil {
		_ = os.WriteFile(string(n), nil, 0o600)
	}
}

// noteBindings tells this user's recorders at once, in case the repository is away by their next action.
func (r *Rules) noteBindings(dir string, agents []string) {
	for _, agent := range agents {
		noteFor(dir, agent, "").set(r.Binds(agent))
	}
}
