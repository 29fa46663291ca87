package doctor

import (
	"cmp"
	"os"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/govern"
)

// checkKeys asks whether each hook can sign its shard. With no hook, any key will do.
func (x *exam) checkKeys() {
	const name = "key"
	if identity, err := x.store.Reader().Identity(); err != nil {
		x.failWith(name, err)
		return
	} else if !identity.Signed {
		x.pass(name, "the repository is not signed")
		return
	}
	type use struct {
		agent, shard string
		// theirs says that another account installed the hook, and so holds its key.
		theirs bool
	}
	var uses []use
	for _, a := range x.agents {
		for _, hook := range a.hooks {
			if !x.recordsHere(a, hook) {
				continue
			}
			u := use{hook.Flag("--as"), x.stage(hook).Shard, isForeign(hook.Path)}
			if agent := hook.Flag("--agent"); u.agent == "" && agent != "" {
				u.agent = govern.PeekOwnSigner(x.dir, agent, cmp.Or(hook.Flag("--shard"), view.SessionShard))
			}
			if !slices.Contains(uses, u) {
				uses = append(uses, u)
			}
		}
	}
	if len(uses) == 0 {
		uses = []use{{}}
	}
	var signers []string
	for _, u := range uses {
		signer, err := x.signer(u.agent, u.shard)
		if err != nil && u.theirs && x.isGranted(u.agent, u.shard) {
			signer = "another account's key"
		} else if err != nil {
			x.fail(name, x.keyHint(u.agent, u.shard, err), "%s", err)
			return
		}
		signers = append(signers, strings.TrimSpace(signer+" can sign "+u.shard))
	}
	x.pass(name, "%s", strings.Join(signers, "; "))
}

func isForeign(path string) bool {
	info, err := os.Stat(path)
	if err != nil {
		return false
	}
	_, foreign := disk.Foreign(info)
	return foreign
}

func (x *exam) isGranted(agent, shard string) bool {
	known, _ := x.store.Reader().Keys() // then none is
	return slices.ContainsFunc(known, func(key journal.Key) bool {
		return key.Status == journal.Active && (agent == "" || key.Agent == agent) && key.Covers(shard)
	})
}

func (x *exam) signer(agent, shard string) (string, error) {
	s, err := store.Open(x.dir, store.Options{Agent: agent})
	if err != nil {
		return "", err
	}
	defer s.Close()
	_, signer, err := s.SignerOf(shard)
	return signer, err
}

// keyHint has an admin whose key is at hand make the one that is missing.
func (x *exam) keyHint(agent, shard string, err error) string {
	if _, noAdmin := x.store.Signer(); agent == "" || noAdmin != nil {
		return cmp.Or(fault.Hint(err), "have an admin add the key from: dsm key new")
	}
	return x.aimed("dsm key add --agent " + text.Shell(agent) + " --shard " + text.Shell(shard))
}
