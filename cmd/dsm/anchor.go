package main

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dsmlog/dsm/anchor"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/cli"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/format/tsa"
	"github.com/dsmlog/dsm/internal/out/show"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/repo"
)

type anchorCmd struct {
	Key       anchorKeyCmd       `cmd:"" help:"Print the key that a witness must be given first." example:"dsm anchor key"`
	Witness   anchorWitnessCmd   `cmd:"" help:"Make a checkpoint, have witnesses cosign it, and print it." example:"dsm anchor witness --policy witnesses.policy > kept.note"`
	Timestamp anchorTimestampCmd `cmd:"" help:"Make a checkpoint and get an RFC 3161 timestamp of it." example:"dsm anchor timestamp --url https://tsa.example.com --roots tsa.pem"`
	List      anchorListCmd      `cmd:"" help:"List the stored checkpoints, newest first." example:"dsm anchor list"`
	Verify    anchorVerifyCmd    `cmd:"" help:"Check the repository with all its stored evidence, or check an exported payload." example:"dsm anchor verify --policy witnesses.policy --roots tsa.pem\ndsm anchor verify payload.json --hash \"$(cat published.txt)\""`
	Export    anchorExportCmd    `cmd:"" help:"Reduce a memory decision to hashes, for publishing." example:"dsm anchor export agent_memory > payload.json\ndsm anchor export agent_memory --hash"`
}

type anchorKeyCmd struct {
	As string `placeholder:"AGENT" help:"This admin's or anchor's key."`
}

func (c *anchorKeyCmd) Run(e *env) error {
	s, err := e.openAs(c.As)
	if err != nil {
		return err
	}
	key, err := anchor.LogKey((*repo.Repo)(s))
	if err == nil {
		e.Printf("%s\n", text.Line(key))
	}
	return err
}

// askFlags are shared by the commands that ask a server.
type askFlags struct {
	Timeout time.Duration `default:"10s" placeholder:"DURATION" help:"How long to wait for each of a request's three attempts."`
	Quiet   bool          `short:"q" xor:"output" help:"Print only what went wrong."`
	JSON    bool          `xor:"output" help:"Print JSON."`
	signerFlag
}

func (f *askFlags) open(e *env) (*repo.Repo, error) {
	if f.Timeout <= 0 {
		return nil, fault.Invalid("--timeout must be above zero")
	}
	s, err := e.openAs(f.As)
	return (*repo.Repo)(s), err
}

type anchorWitnessCmd struct {
	Policy string `required:"" placeholder:"FILE" help:"The witnesses' keys and URLs, and the quorum."`
	Check  bool   `help:"Write nothing and use no key: show the witnesses the latest stored checkpoint."`
	askFlags
}

func (c *anchorWitnessCmd) Help() string {
	return "Exits 1 if any witness has seen another or a longer history, or if refusals leave the quorum unmet, and 2 if an outage does."
}

func (c *anchorWitnessCmd) Run(e *env) error {
	policy, err := cli.ReadEvidence(e.Env, &c.Policy, anchor.ParsePolicy)
	if err != nil {
		return err
	}
	r, err := c.open(e)
	if err != nil {
		return err
	}
	w, err := anchor.Witness(e.Context(), r, anchor.WitnessOptions{Policy: policy, CheckOnly: c.Check, Timeout: c.Timeout})
	if w == nil {
		return err
	}
	if c.JSON {
		return cmp.Or(err, e.PrintJSON(w))
	}
	for _, reply := range w.Replies {
		if reply.Outcome != anchor.Cosigned || !c.Quiet {
			e.Notef("%s: %s: %s", reply.Witness, reply.Outcome, text.Line(cmp.Or(reply.Message, show.Time(reply.Time))))
		}
	}
	if err == nil && !c.Quiet {
		_, err = e.Write(w.Checkpoint.Note())
	}
	return err
}

type anchorTimestampCmd struct {
	URL   string `required:"" placeholder:"URL" help:"The authority's address. There is no default."`
	Roots string `required:"" placeholder:"FILE" help:"Certificates (PEM) to which its tokens must chain."`
	askFlags
}

func (c *anchorTimestampCmd) Run(e *env) error {
	roots, err := cli.ReadEvidence(e.Env, &c.Roots, tsa.ParseRoots)
	if err != nil {
		return err
	}
	r, err := c.open(e)
	if err != nil {
		return err
	}
	stamp, err := anchor.Timestamp(e.Context(), r, anchor.TimestampOptions{URL: c.URL, Roots: roots, Timeout: c.Timeout})
	switch {
	case err != nil || c.Quiet:
		return err
	case c.JSON:
		return e.PrintJSON(stamp)
	}
	show.Field(e, "checkpoint", strconv.FormatUint(stamp.Checkpoint.Size(), 10))
	show.Field(e, "timestamp", show.Time(stamp.Time))
	show.Field(e, "authority", stamp.Authority)
	show.Remark(e, e.Colours(), "unchecked", "whether the authority's certificate was revoked")
	if !stamp.New {
		e.Notef("note: nothing has changed since this timestamp, so the authority was not asked")
	}
	return nil
}

type anchorListCmd struct {
	MaxCount *uint `short:"n" placeholder:"N" help:"Only the newest N."`
	JSON     bool  `help:"Print JSON."`
	cli.Paging
}

func (c *anchorListCmd) Run(e *env) error {
	s, err := e.openToRead()
	if err != nil {
		return err
	}
	list := []verify.AnchorInfo{}
	for a, err := range s.Reader().Anchors() {
		if err != nil {
			return err
		}
		if c.MaxCount != nil && uint(len(list)) == *c.MaxCount {
			break
		}
		list = append(list, a.Info())
	}
	switch {
	case c.JSON:
		return e.PrintJSON(map[string]any{"checkpoints": list})
	case len(list) == 0:
		e.Printf("No checkpoint is stored. `dsm checkpoint` makes one.\n")
		return nil
	}
	rows := [][]string{{"SIZE", "STATE", "WITNESSES", "TIMESTAMP", "FILE"}}
	for _, info := range list {
		rows = append(rows, []string{strconv.FormatUint(info.Size, 10), info.State, strings.Join(info.Witnesses, ", "), show.Time(info.Time), info.File})
	}
	err = show.Table(e, e.Colours(), rows)
	if slices.ContainsFunc(list, func(info verify.AnchorInfo) bool { return info.Witnesses != nil || !info.Time.IsZero() }) {
		show.Remark(e, e.Colours(), "note", show.Unbelieved)
	}
	return err
}

type anchorVerifyCmd struct {
	Payload *string `arg:"" optional:"" help:"What anchor export printed, to check in place of the repository. With --data-dir it is also made again and compared."`
	Hash    *string `placeholder:"HASH" help:"The value that was published for the payload."`
	verdictFlags
	outsideFlags
}

func (c *anchorVerifyCmd) Run(e *env) error {
	if c.Payload != nil {
		return c.verifyPayload(e)
	}
	if c.Hash != nil {
		return fault.Invalid("--hash needs the file of a payload")
	}
	against, err := cli.ReadEvidence(e.Env, c.Against, anchor.ParseCheckpoint)
	if err != nil {
		return err
	}
	policy, roots, err := c.believed(e)
	if err != nil {
		return err
	}
	s, err := e.openToRead()
	if err != nil {
		return err
	}
	report, err := anchor.Verify(e.Context(), (*repo.Repo)(s),
		anchor.VerifyOptions{Shards: c.Shard, Keys: c.Key, Against: against, Policy: (*anchor.Policy)(policy), Roots: roots})
	if err != nil {
		return err
	}
	return c.conclude(e, report)
}

func (c *anchorVerifyCmd) verifyPayload(e *env) error {
	if len(c.Shard)+len(c.Key) > 0 || c.outsideFlags != (outsideFlags{}) {
		return fault.Invalid("only --hash, --data-dir, --json and --quiet go with a payload")
	}
	payload, err := cli.ReadEvidence(e.Env, c.Payload, anchor.ParsePayload)
	if err != nil {
		return err
	}
	checked := []string{"form"}
	if c.Hash != nil {
		published, err := objects.ParseID(*c.Hash)
		if err != nil {
			return err
		}
		if checked = append(checked, "hash"); published != payload.Hash() {
			return fault.Damaged("the payload's hash is %s, and not the one given", payload.Hash())
		}
	}
	if e.DataDir != "" {
		s, err := e.openToRead()
		if err != nil {
			return err
		}
		if checked, err = append(checked, "repository"), payload.Confirm(e.Context(), (*repo.Repo)(s)); err != nil {
			return err
		}
	}
	if c.JSON {
		return e.PrintJSON(map[string]any{"status": "OK", "anchor_hash": payload.Hash(), "checked": checked})
	}
	if !c.Quiet {
		e.Printf("status: OK\nanchor_hash: %s\nchecked: %s\n", payload.Hash(), strings.Join(checked, ", "))
	}
	return nil
}

type anchorExportCmd struct {
	Rev  string `arg:"" help:"The decision."`
	Hash bool   `help:"Print only the payload's hash, which is the value to publish."`
}

func (c *anchorExportCmd) Run(e *env) error {
	s, err := e.openToRead()
	if err != nil {
		return err
	}
	payload, err := anchor.Export(e.Context(), (*repo.Repo)(s), c.Rev)
	switch {
	case err != nil:
		return err
	case c.Hash:
		e.PrintID(payload.Hash())
		return nil
	}
	return e.PrintJSON(payload)
}
