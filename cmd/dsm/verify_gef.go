package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/cli"
	"github.com/dsmlog/dsm/internal/foreign/gef"
	"github.com/dsmlog/dsm/internal/out/show"
	"github.com/dsmlog/dsm/internal/out/source"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
)

// ledgerTrustFlags say what is known of a GEF ledger from outside it.
type ledgerTrustFlags struct {
	Head             *string `placeholder:"HASH" help:"GEF: a chain head that you kept. The ledger must hold it."`
	AllowMixedAgents bool    `help:"GEF: let agent_id change within the ledger."`
}

func (f *ledgerTrustFlags) ledgerOptions(trusted []keys.Public) (o gef.Options, err error) {
	o.MixedAgents, o.Keys = f.AllowMixedAgents, trusted
	if f.Head != nil {
		head, err := objects.ParseID(*f.Head)
		if err != nil {
			return o, fault.Invalid("--head: %.80q is not a chain hash: want 64 hex digits", *f.Head)
		}
		o.Head = (*[len(head)]byte)(&head)
	}
	return o, nil
}

// ledgerFlags are those of `guardclaw verify`.
type ledgerFlags struct {
	ledgerTrustFlags
	Range      string `placeholder:"START:END" help:"GEF: summarize only START <= sequence < END. Every record is still checked."`
	Agent      string `placeholder:"ID" help:"GEF: summarize only this agent. Every record is still checked."`
	Export     string `placeholder:"FILE" help:"GEF: also write the report to a file, as JSON."`
	NoColor    bool   `help:"As --color never, which is how GuardClaw spells it."`
	NoParallel bool   `hidden:""` // changes no answer, so it is only accepted
}

func (f *ledgerFlags) filter() (gef.Filter, error) {
	if f.Range == "" {
		return gef.Filter{Agent: f.Agent}, nil
	}
	from, to, _ := strings.Cut(f.Range, ":")
	start, startErr := strconv.ParseUint(from, 10, 64)
	end, endErr := strconv.ParseUint(to, 10, 64)
	if startErr != nil || endErr != nil || end <= start {
		return gef.Filter{}, fault.Invalid("--range %q is not START:END with END above START", f.Range)
	}
	return gef.Filter{Agent: f.Agent, Start: start, End: end}, nil
}

func (c *verifyCmd) verifyLedger(e *env, path string) error {
	const key = "guardclaw_verify"
	report, err := c.ledgerReport(e, path)
	switch {
	case err != nil:
		if c.JSON {
			_ = e.PrintJSON(map[string]any{key: map[string]any{"error": err.Error(), "chain_valid": false, "ledger_valid": false}})
		}
		return err
	case c.Quiet:
	case c.JSON:
		err = e.PrintJSON(map[string]any{key: report})
	case c.Format == "compact":
		e.Printf("%s\n", report.Compact())
	default:
		colours := e.Colours()
		err = e.Buffered(func(w *bufio.Writer) error {
			show.Headline(w, colours, report.Headline())
			report.WriteText(w)
			_, err := fmt.Fprintf(w, "status: %s\n", colours.Status(report.Verdict()))
			return err
		})
	}
	return cli.Conclude(report.Valid, err)
}

func (c *verifyCmd) ledgerReport(e *env, path string) (*gef.Report, error) {
	if len(c.Shard) > 0 {
		return nil, fault.Invalid("--shard does not apply to a GEF ledger")
	}
	options, err := c.ledgerOptions(c.Key)
	if err != nil {
		return nil, err
	}
	if options.Filter, err = c.filter(); err != nil {
		return nil, err
	}
	report, err := gef.Verify(e.Context(), path, options)
	if err != nil || c.Export == "" {
		return report, err
	}
	if err := disk.Spare(c.Export, report.Ledger); err != nil {
		return nil, err
	}
	report.ExportPath = &c.Export
	return report, source.WriteOutput(c.Export, func(w io.Writer) error {
		return json.NewEncoder(w).Encode(map[string]any{"gef_replay_report": struct {
			Version string `json:"version"`
			*gef.Report
		}{"1.0", report}})
	})
}
