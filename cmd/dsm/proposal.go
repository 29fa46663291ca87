package main

import (
	"cmp"
	"encoding/json"
	"os"
	"time"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/input"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/cli"
	"github.com/dsmlog/dsm/internal/govern/proposal"
	"github.com/dsmlog/dsm/internal/out/show"
)

type proposalCmd struct {
	Submit proposalSubmitCmd `cmd:"" help:"Check and record an answer that you have." example:"dsm proposal submit answer.json --context context.json"`
	Ask    proposalAskCmd    `cmd:"" help:"Ask an OpenAI-compatible endpoint, then check and record its answer." example:"dsm proposal ask --context context.json --base-url http://localhost:11434/v1 --model toy-1"`
	Prompt proposalPromptCmd `cmd:"" help:"Print what a provider is given, and record nothing." example:"dsm proposal prompt --context context.json"`
	List   proposalListCmd   `cmd:"" help:"List the accepted proposals, or others." example:"dsm proposal list --status needs_human_review"`
}

type proposalContextFlags struct {
	Context string `required:"" placeholder:"FILE" help:"The scope, inputs, checks and rules, as JSON. See docs/proposals.md."`
	Records string `placeholder:"FILE" help:"More rules and cases, as JSON Lines."`
}

func (f *proposalContextFlags) read(e *env) (*proposal.Context, error) {
	c, err := input.ParseFile(e.Stdin, f.Context, proposal.MaxContext, proposal.ParseContext)
	if err != nil || f.Records == "" {
		return c, err
	}
	return input.ParseFile(e.Stdin, f.Records, proposal.MaxContext, c.AddRecords)
}

type proposalFlags struct {
	proposalContextFlags
	Shard     string `default:"agent_memory" placeholder:"SHARD" help:"The shard of memory records."`
	SessionID string `placeholder:"ID" help:"The session it belongs to."`
	JSON      bool   `help:"Print JSON (agent_proposal.v0)."`
	signerFlag
}

func (f *proposalFlags) Help() string {
	return "Prints the ID of the decision record, for `dsm memory explain`. Exits 0 for accepted_for_audit, which does not mean true, " +
		"and 1 for needs_human_review or rejected_by_validator."
}

func (f *proposalFlags) submit(e *env, answer func(*proposal.Context) (*proposal.Answer, error)) error {
	c, err := f.read(e)
	if err != nil {
		return err
	}
	s, err := e.openAs(f.As)
	if err != nil {
		return err
	}
	result, err := proposal.Submit(s, proposal.Submission{Context: c, Shard: f.Shard, Session: f.SessionID}, answer)
	if err != nil {
		return err
	}
	if f.JSON {
		err = e.PrintJSON(result)
	} else {
		e.PrintID(result.Decision)
		for _, issue := range result.Rejections {
			e.Notef("rejection: %s: %s", issue.Code, text.Line(issue.Message))
		}
		for _, issue := range result.Warnings {
			e.Notef("warning: %s: %s", issue.Code, text.Line(issue.Message))
		}
		e.Notef("status: %s, which says nothing of whether it is true", result.Status)
	}
	return cli.Conclude(result.Status == proposal.Accepted, err)
}

type proposalSubmitCmd struct {
	File string `arg:"" optional:"" default:"-" help:"The provider's answer, or - for stdin."`
	proposalFlags
}

func (c *proposalSubmitCmd) Run(e *env) error {
	if c.File == "-" && (c.Context == "-" || c.Records == "-") {
		return fault.Invalid("only one input can come from stdin")
	}
	return c.submit(e, func(*proposal.Context) (*proposal.Answer, error) {
		return input.ParseFile(e.Stdin, c.File, proposal.MaxAnswer, proposal.ParseAnswer)
	})
}

type proposalAskCmd struct {
	BaseURL     string        `name:"base-url" required:"" placeholder:"URL" help:"The endpoint, up to but not including /chat/completions."`
	Model       string        `required:"" placeholder:"NAME" help:"The model to ask."`
	APIKeyEnv   string        `name:"api-key-env" placeholder:"NAME" help:"The environment variable that holds the key. Default: AGENT_PROPOSAL_API_KEY, if it is set."`
	Timeout     time.Duration `default:"60s" placeholder:"DURATION" help:"The time allowed for each attempt."`
	Retries     int           `default:"2" placeholder:"N" help:"Further attempts after a 408, 409, 429, 5xx, time-out or broken reply."`
	Temperature *float64      `placeholder:"F" help:"Default: the server's."`
	MaxTokens   int           `placeholder:"N" help:"The longest answer. Default: the server's."`
	proposalFlags
}

func (c *proposalAskCmd) Run(e *env) error {
	key := os.Getenv(cmp.Or(c.APIKeyEnv, "AGENT_PROPOSAL_API_KEY"))
	if key == "" && c.APIKeyEnv != "" { // the value is not repeated, since it may be the key itself
		return fault.Invalid("the variable that --api-key-env names is empty or not exported").WithHint("give the variable's name, with no $")
	}
	endpoint := &proposal.Endpoint{BaseURL: c.BaseURL, Model: c.Model, Key: key, Timeout: c.Timeout, Retries: c.Retries,
		Temperature: c.Temperature, MaxTokens: c.MaxTokens, Notify: func(note string) { e.Notef("note: %s", text.Line(note)) }}
	return c.submit(e, func(context *proposal.Context) (*proposal.Answer, error) { return endpoint.Ask(e.Context(), context) })
}

type proposalPromptCmd struct{ proposalContextFlags }

func (c *proposalPromptCmd) Run(e *env) error {
	context, err := c.read(e)
	if err != nil {
		return err
	}
	prompt, err := context.Prompt()
	if err != nil {
		return err
	}
	return e.PrintJSON(json.RawMessage(prompt))
}

type proposalListCmd struct {
	Shard  string `default:"agent_memory" placeholder:"SHARD" help:"The shard of memory records."`
	Status string `enum:"accepted_for_audit,needs_human_review,rejected_by_validator,all" default:"accepted_for_audit" placeholder:"STATUS" help:"One of the three statuses, or all."`
	JSON   bool   `help:"Print JSON."`
	cli.Paging
}

func (c *proposalListCmd) Run(e *env) error {
	s, err := e.openToRead()
	if err != nil {
		return err
	}
	listed, err := proposal.List(e.Context(), s, c.Shard, proposal.Status(c.Status))
	if err != nil {
		return err
	}
	if c.JSON {
		return e.PrintJSON(map[string]any{"proposals": listed})
	}
	rows := [][]string{{"DECISION", "TIME", "STATUS", "ANSWER", "SKILL", "PROPOSAL"}}
	for _, p := range listed {
		rows = append(rows, []string{p.Decision.Short(), show.Time(p.Time), string(p.Status), p.OutputHash.Short(), p.Scope.Skill, p.Proposal})
	}
	return show.Table(e, e.Colours(), rows)
}
