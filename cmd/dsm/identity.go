package main

import (
	"cmp"
	"fmt"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/cli"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/govern"
	"github.com/dsmlog/dsm/internal/out/show"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
)

type identityCmd struct {
	Register identityRegisterCmd `cmd:"" help:"Register an agent and give it a key, or change its owner or model." example:"dsm identity register billing-bot --model toy-1\ndsm identity register ci-bot --owner finance --key \"$(cat ci.key)\" --shard 'ci-*'"`
	Revoke   identityRevokeCmd   `cmd:"" help:"Deny an agent everything from now on." example:"dsm identity revoke billing-bot --reason retired"`
	List     identityListCmd     `cmd:"" help:"List the agents with their trust scores." example:"dsm identity list"`
	Show     identityShowCmd     `cmd:"" help:"Describe one agent." example:"dsm identity show billing-bot --json"`
	History  identityHistoryCmd  `cmd:"" help:"List an agent's registrations and revocations, oldest first." example:"dsm identity history billing-bot"`
}

// rules opens the repository and replays its governance.
func (e *env) rules() (*store.Store, *govern.Rules, error) {
	s, err := e.openToRead()
	if err != nil {
		return nil, nil, err
	}
	r, err := govern.Load(e.Context(), s)
	return s, r, err
}

type identityRegisterCmd struct {
	Agent string      `arg:"" help:"The agent's name, which its keys bear."`
	Owner string      `placeholder:"NAME" help:"The name on the key of the person who answers for it. Default: yours."`
	Model string      `placeholder:"NAME" help:"The model that it runs on."`
	Key   keys.Public `placeholder:"HEX" help:"Its public key, from \"dsm key new\". Default: the keys it has, or else a new one on this machine."`
	Shard []string    `placeholder:"SHARD" help:"A shard that it may append to; * matches any text. Repeatable. Default for a new key: sessions."`
	signerFlag
}

func (c *identityRegisterCmd) Help() string {
	return "A new agent, a key or a shard takes an admin. Other changes take the agent's owner or an admin."
}

func (c *identityRegisterCmd) Run(e *env) error {
	enrolment := govern.Enrolment{Agent: c.Agent, Owner: c.Owner, Model: c.Model, Shards: c.Shard, Key: c.Key}
	return c.create(e, func(s *store.Store) (objects.ID, error) { return govern.Register(e.Context(), s, enrolment) })
}

type identityRevokeCmd struct {
	Agent  string `arg:"" help:"The agent's name."`
	Reason string `placeholder:"TEXT" help:"Why. This text is kept for ever."`
	signerFlag
}

func (c *identityRevokeCmd) Help() string {
	return "Its recorders deny it everything from now on. Its keys can still sign, so that its further attempts are recorded. To end those too, run `dsm key revoke AGENT`."
}

func (c *identityRevokeCmd) Run(e *env) error {
	return c.create(e, func(s *store.Store) (objects.ID, error) { return govern.Revoke(e.Context(), s, c.Agent, c.Reason) })
}

type identityListCmd struct {
	JSON bool `help:"Print JSON."`
}

func (c *identityListCmd) Run(e *env) error {
	s, r, err := e.rules()
	if err != nil {
		return err
	}
	profiles, rows := []*govern.Profile{}, [][]string{{"AGENT", "OWNER", "MODEL", "STATUS", "TRUST", "SINCE"}}
	for _, agent := range r.Agents() {
		p, err := r.Profile(e.Context(), s, agent)
		if err != nil {
			return err
		}
		profiles, rows = append(profiles, p), append(rows, []string{p.Agent, p.Owner, p.Model, p.Status, fmt.Sprintf("%.3f", p.Trust), show.Time(p.Since)})
	}
	if c.JSON {
		return cmp.Or(e.PrintJSON(map[string]any{"identities": profiles}), profileProblem(profiles...))
	}
	return cmp.Or(show.Table(e, e.Colours(), rows), profileProblem(profiles...))
}

func profileProblem(profiles ...*govern.Profile) error {
	for _, p := range profiles {
		if p.Problem != "" && p.Status == "active" {
			return fault.Damaged("the decisions on %q do not hold up: %s", p.Agent, p.Problem).WithHint("see all that is wrong with: dsm policy verify")
		}
	}
	return nil
}

type identityShowCmd struct {
	Agent string `arg:"" help:"The agent's name."`
	JSON  bool   `help:"Print JSON."`
}

func (c *identityShowCmd) Run(e *env) error {
	s, r, err := e.rules()
	if err != nil {
		return err
	}
	p, err := r.Profile(e.Context(), s, c.Agent)
	if err != nil {
		return err
	}
	if c.JSON {
		return cmp.Or(e.PrintJSON(p), profileProblem(p))
	}
	for _, field := range [][2]string{{"agent", p.Agent}, {"owner", p.Owner}, {"model", p.Model}, {"status", p.Status}, {"since", show.Time(p.Since)}} {
		show.Field(e, field[0], field[1])
	}
	e.Printf("trust: %.3f\nallowed: %d\nbreaches: %d\n", p.Trust, p.Allowed, p.Breaches)
	for _, key := range p.Keys {
		e.Printf("key: %s (%s)\n", key.Public, key.Status)
	}
	return profileProblem(p)
}

type identityHistoryCmd struct {
	Agent string `arg:"" help:"The agent's name."`
	JSON  bool   `help:"Print JSON."`
	cli.Paging
}

func (c *identityHistoryCmd) Run(e *env) error {
	_, r, err := e.rules()
	if err != nil {
		return err
	}
	changes, err := r.History(c.Agent)
	if err != nil {
		return err
	}
	if c.JSON {
		return e.PrintJSON(map[string]any{"agent": c.Agent, "history": changes})
	}
	rows := [][]string{{"ID", "TIME", "EVENT", "BY", "OWNER", "MODEL", "NOTE"}}
	for _, change := range changes {
		if change.Void != "" {
			change.Void = "void: " + change.Void
		}
		rows = append(rows, []string{change.ID.Short(), show.Time(change.Time), change.Type, change.By, change.Owner, change.Model, cmp.Or(change.Void, change.Reason)})
	}
	return show.Table(e, e.Colours(), rows)
}
