package main

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/input"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/cli"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/govern"
	"github.com/dsmlog/dsm/internal/out/show"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
)

type policyCmd struct {
	Set     policySetCmd     `cmd:"" help:"Put a policy in force for an owner's agents." example:"echo '{\"agents\":[\"*\"],\"approval_required\":[\"refund\"]}' | dsm policy set -"`
	Show    policyShowCmd    `cmd:"" help:"Print the policies in force." example:"dsm policy show"`
	Revoke  policyRevokeCmd  `cmd:"" help:"End a policy, so that the owner's agents are denied everything." example:"dsm policy revoke --reason incident"`
	Pending policyPendingCmd `cmd:"" help:"List the requests that wait for an answer." example:"dsm policy pending"`
	Approve policyApproveCmd `cmd:"" help:"Let the agent repeat a held request once, unchanged." example:"dsm policy approve 3f2a9c1b7d40 --for 1h"`
	Refuse  policyRefuseCmd  `cmd:"" help:"Deny a held request, or withdraw an approval that is not used yet." example:"dsm policy refuse 3f2a9c1b7d40 --reason 'wrong account'"`
	Verify  policyVerifyCmd  `cmd:"" help:"Recompute every decision from the rules, and compare it with the trail." example:"dsm policy verify --key \"$(cat trusted.key)\""`
}

type policySetCmd struct {
	File  string `arg:"" help:"The policy, as JSON, or - for stdin. See docs/governance.md."`
	Owner string `placeholder:"NAME" help:"Whose policy it is. Default: yours. Another's takes an admin."`
	signerFlag
}

func (c *policySetCmd) Run(e *env) error {
	policy, err := input.ParseFile(e.Stdin, c.File, govern.MaxPolicy, govern.ParsePolicy)
	if err != nil {
		return err
	}
	return c.create(e, func(s *store.Store) (objects.ID, error) { return govern.SetPolicy(e.Context(), s, c.Owner, policy) })
}

type policyShowCmd struct {
	Owner string `placeholder:"NAME" help:"Only this owner's."`
	JSON  bool   `help:"Print JSON."`
}

func (c *policyShowCmd) Run(e *env) error {
	_, r, err := e.rules()
	if err != nil {
		return err
	}
	policies := slices.DeleteFunc(r.Policies(), func(p *govern.PolicyEntry) bool { return c.Owner != "" && p.Owner != c.Owner })
	if len(policies) == 0 {
		return fault.NotFound("no policy is in force, so every agent concerned is denied").WithHint("set one with: dsm policy set FILE")
	}
	if c.JSON {
		return e.PrintJSON(map[string]any{"policies": policies})
	}
	for _, p := range policies {
		text, err := jsonx.Marshal(p.Policy)
		if err != nil {
			return err
		}
		show.Field(e, "owner", p.Owner)
		e.Printf("id: %s\nset: %s\n", p.ID, show.Time(p.Time))
		show.Field(e, "policy", string(text))
	}
	return nil
}

type policyRevokeCmd struct {
	Owner  string `placeholder:"NAME" help:"Whose policy it is. Default: yours. Another's takes an admin."`
	Reason string `placeholder:"TEXT" help:"Why. This text is kept for ever."`
	signerFlag
}

func (c *policyRevokeCmd) Run(e *env) error {
	return c.create(e, func(s *store.Store) (objects.ID, error) {
		return govern.RevokePolicy(e.Context(), s, c.Owner, c.Reason)
	})
}

type policyPendingCmd struct {
	Owner string `placeholder:"NAME" help:"Only those of this owner's agents."`
	JSON  bool   `help:"Print JSON."`
}

func (c *policyPendingCmd) Run(e *env) error {
	s, r, err := e.rules()
	if err != nil {
		return err
	}
	waiting, err := r.Waiting(e.Context(), s, c.Owner)
	if waiting == nil {
		return err
	}
	if c.JSON {
		return cmp.Or(e.PrintJSON(map[string]any{"pending": waiting}), err)
	}
	// The content is never shortened: the part left out could be the one that matters.
	rows := [][]string{{"REQUEST", "TIME", "AGENT", "OWNER", "ATTEMPTS", "TYPE", "CONTENT"}}
	for _, h := range waiting {
		content := cmp.Or(string(h.Content), "(no longer held)")
		if h.Dir != "" {
			content += fmt.Sprintf(" in %q", h.Dir)
		}
		if h.Server != "" {
			content += fmt.Sprintf(" on the server %q", h.Server)
		}
		for _, id := range h.Attachments {
			content += " with the attachment " + id.Short()
		}
		rows = append(rows, []string{h.ID.Short(), show.Time(h.Time), h.Agent, h.Owner, strconv.Itoa(h.Attempts), h.Type, content})
	}
	return cmp.Or(show.Table(e, e.Colours(), rows), err)
}

type replyFlags struct {
	Request string        `arg:"" help:"The request's ID, from \"dsm policy pending\"."`
	Reason  string        `placeholder:"TEXT" help:"Why. This text is kept for ever."`
	For     time.Duration `default:"24h" placeholder:"DURATION" help:"How long the answer holds."`
	signerFlag
}

func (f *replyFlags) reply(e *env, approve bool) error {
	return f.create(e, func(s *store.Store) (objects.ID, error) {
		return govern.Answer(e.Context(), s, f.Request, govern.Reply{Approve: approve, Reason: f.Reason, For: f.For})
	})
}

type (
	policyApproveCmd struct{ replyFlags }
	policyRefuseCmd  struct{ replyFlags }
)

func (c *policyApproveCmd) Run(e *env) error { return c.reply(e, true) }
func (c *policyRefuseCmd) Run(e *env) error  { return c.reply(e, false) }

type policyVerifyCmd struct {
	Key      []keys.Public `placeholder:"HEX" help:"A public key that you trust, as for verify. Repeatable."`
	Complete bool          `help:"Fail any action of a registered agent on which the policy was not asked, even one that it would have allowed."`
	Quiet    bool          `short:"q" xor:"output" help:"Print no verdict: the exit code tells."`
	JSON     bool          `xor:"output" help:"Print JSON (dsm.policy.verify.v1)."`
	cli.Colouring
}

func (c *policyVerifyCmd) Run(e *env) error {
	s, err := e.open()
	if err != nil {
		return err
	}
	report, err := govern.Review(e.Context(), s, govern.ReviewOptions{Keys: c.Key, Complete: c.Complete})
	if err != nil {
		return err
	}
	if c.JSON {
		err = e.PrintJSON(report)
	} else if !c.Quiet {
		for _, f := range report.Findings {
			e.Printf("%s: %s@%d: %s\n", e.Colours().Red(f.Code), text.Line(f.Shard), f.Seq, text.Line(f.Message))
		}
		e.Printf("allowed: %d\ndenied: %d\npending: %d\nundecided: %d\nunchecked: %d\ntrust: %s\nstatus: %s\n",
			report.Allowed, report.Denied, report.Pending, report.Undecided, report.Unchecked, report.Trust, e.Colours().Status(report.Status))
	}
	return cli.Conclude(len(report.Findings) == 0, err)
}
