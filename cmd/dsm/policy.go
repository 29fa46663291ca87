package main

import (
	"bufio"
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/input"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/cli"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/govern"
	"github.com/dsmlog/dsm/internal/govern/rule"
	"github.com/dsmlog/dsm/internal/in/hook/install"
	"github.com/dsmlog/dsm/internal/out/show"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
)

type policyCmd struct {
	Set     policySetCmd     `cmd:"" help:"Put a policy in force for an owner's agents." example:"echo '{\"agents\":[\"*\"],\"approval_required\":[\"refund\"]}' | dsm policy set -"`
	Test    policyTestCmd    `cmd:"" help:"Say what a policy file would decide on one call. It needs no repository." example:"dsm policy test policy.json Bash 'git push --force'\ndsm policy test policy.json refund '{\"amount\": 900}' --json"`
	Show    policyShowCmd    `cmd:"" help:"Print the policies in force." example:"dsm policy show"`
	Revoke  policyRevokeCmd  `cmd:"" help:"End a policy, so that the owner's agents are denied everything." example:"dsm policy revoke --reason incident"`
	Pending policyPendingCmd `cmd:"" help:"List the requests that wait for an answer." example:"dsm policy pending"`
	Approve policyApproveCmd `cmd:"" help:"Show a held request, and let the agent repeat it once, unchanged." example:"dsm policy approve\ndsm policy approve 3f2a9c1b7d40 --for 1h"`
	Refuse  policyRefuseCmd  `cmd:"" help:"Deny a held request, or withdraw an approval that is not used yet." example:"dsm policy refuse 3f2a9c1b7d40 --reason 'wrong account'"`
	Verify  policyVerifyCmd  `cmd:"" help:"Recompute every decision from the rules, and compare it with the trail." example:"dsm policy verify --key \"$(cat trusted.key)\""`
}

type policySetCmd struct {
	File  string `arg:"" help:"The policy, as JSON, or - for stdin. See docs/governance.md."`
	Owner string `placeholder:"NAME" help:"Whose policy it is. Default: yours. Another's takes an admin."`
	signerFlag
}

func (c *policySetCmd) Run(e *env) error {
	policy, err := input.ParseFile(e.Stdin, c.File, rule.MaxPolicy, govern.ParsePolicy)
	if err != nil {
		return err
	}
	s, err := e.openAs(c.As)
	if err != nil {
		return err
	}
	id, err := govern.SetPolicy(e.Context(), s, c.Owner, policy)
	if err != nil {
		return err
	}
	e.PrintID(id)
	r, err := govern.Load(e.Context(), s)
	if err != nil {
		return err
	}
	for _, remark := range r.Remarks(id) {
		e.Notef("warning: %s", text.Line(remark))
	}
	if project, err := install.FindProject("."); err == nil {
		own := func(agent, shard string) string { return govern.OwnSigner(s.Dir(), s, agent, shard) }
		for _, line := range project.Unbound(s.Dir(), own, r.Binds) {
			e.Notef("%s", text.Line(line))
		}
	}
	e.warnOfExposure(r.Exposure(s, r.Agents()...))
	return nil
}

func (e *env) warnOfExposure(exposure string) {
	if exposure != "" {
		e.Notef("warning: %s", text.Line(exposure))
		e.Notef(`hint: see "Keeping keys from the agent" in docs/governance.md`)
	}
}

type policyTestCmd struct {
	File   string `arg:"" help:"The policy, as JSON, or - for stdin."`
	Action string `arg:"" help:"The tool's name, such as Bash or Write."`
	Args   string `arg:"" optional:"" help:"Its arguments as JSON or, for a shell tool, the command."`
	JSON   bool   `help:"Print JSON."`
}

func (c *policyTestCmd) Help() string {
	return "Exits 0 if the call is allowed, and 1 if it is denied or held. Who makes it, their trust score and the rate limit are left out."
}

func (c *policyTestCmd) Run(e *env) error {
	file, err := input.ParseFile(e.Stdin, c.File, rule.MaxPolicy, rule.Parse)
	if err != nil {
		return err
	}
	call, err := rule.TypedCall(c.Action, c.Args)
	if err != nil {
		return err
	}
	trial := file.Try(call)
	if c.JSON {
		err = e.PrintJSON(trial)
	} else {
		show.Field(e, "verdict", trial.Verdict)
		show.Field(e, "rule", trial.Rule)
		show.Field(e, "reason", trial.Detail)
	}
	return cli.Conclude(trial.Verdict == string(govern.Allow), err)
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
		content := cmp.Or(string(h.Content), "(erased or removed)")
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
	Reason string        `placeholder:"TEXT" help:"Why. This text is kept for ever."`
	For    time.Duration `default:"24h" placeholder:"DURATION" help:"How long the answer holds."`
	signerFlag
}

func (f *replyFlags) reply(e *env, request string, approve bool) error {
	return f.create(e, func(s *store.Store) (objects.ID, error) {
		return govern.Answer(e.Context(), s, request, govern.Reply{Approve: approve, Reason: f.Reason, For: f.For})
	})
}

type policyApproveCmd struct {
	Request string `arg:"" optional:"" help:"The request's ID, from \"dsm policy pending\". Default: ask about each that waits."`
	replyFlags
}

func (c *policyApproveCmd) Run(e *env) error {
	s, err := e.open()
	if err != nil {
		return err
	}
	r, err := govern.Load(e.Context(), s)
	if err != nil {
		return err
	} else if c.Request == "" {
		return c.askAboutEach(e, s, r)
	}
	held, err := govern.FindHeld(e.Context(), s, c.Request)
	if err != nil {
		return err
	}
	show.Held(e.Stderr, held)
	return c.reply(e, c.Request, true)
}

func (c *policyApproveCmd) askAboutEach(e *env, s *store.Store, r *govern.Rules) error {
	waiting, damage := r.Waiting(e.Context(), s, "")
	if len(waiting) == 0 {
		return cmp.Or[error](damage, fault.NotFound("no request waits for an answer"))
	}
	answers := bufio.NewScanner(e.Stdin)
	for _, held := range waiting {
		show.Held(e.Stderr, held)
		if fmt.Fprint(e.Stderr, "Approve it? [y/N] "); !answers.Scan() {
			fmt.Fprintln(e.Stderr)
			return fault.Invalid("there was no answer on stdin").WithHint("name the request: dsm policy approve %s", held.ID.Short())
		}
		if answer := strings.ToLower(strings.TrimSpace(answers.Text())); answer == "y" || answer == "yes" {
			if err := c.reply(e, held.ID.String(), true); err != nil {
				return err
			}
		}
	}
	return damage
}

type policyRefuseCmd struct {
	Request string `arg:"" help:"The request's ID, from \"dsm policy pending\"."`
	replyFlags
}

func (c *policyRefuseCmd) Run(e *env) error { return c.reply(e, c.Request, false) }

type policyVerifyCmd struct {
	Key      []keys.Public `placeholder:"HEX" help:"A public key that you trust, as for verify. Repeatable."`
	Complete bool          `help:"Fail any action of a registered agent on which the policy was not asked, even one that it would have allowed."`
	Quiet    bool          `short:"q" xor:"output" help:"Print no verdict: the exit code tells."`
	JSON     bool          `xor:"output" help:"Print JSON (dsm.policy.verify.v1)."`
	cli.Colouring
}

func (c *policyVerifyCmd) Run(e *env) error {
	s, err := e.openToRead()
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
