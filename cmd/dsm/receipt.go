package main

import (
	"slices"

	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/cli"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/out/show"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/repo"
	"github.com/dsmlog/dsm/trust"
)

type receiptCmd struct {
	Issue  receiptIssueCmd  `cmd:"" help:"Print a signed receipt for an entry." example:"dsm receipt issue billing --task 'refund 1042' > receipt.json"`
	Verify receiptVerifyCmd `cmd:"" help:"Check a receipt of dsm's or Daryl's, or a certificate of erasure." example:"dsm receipt verify receipt.json --key \"$(cat trusted.key)\"\ndsm receipt verify receipt.json --data-dir mirror"`
	Record receiptRecordCmd `cmd:"" help:"Check a receipt that you were given, and keep it in the shard receipts." example:"dsm receipt record receipt.json --key \"$(cat trusted.key)\""`
	List   receiptListCmd   `cmd:"" help:"List the recorded receipts." example:"dsm receipt list"`
}

// answerFlag is embedded by commands whose document may answer a dispatch.
type answerFlag struct {
	Dispatch *string `placeholder:"FILE" help:"The dispatch that this answers, as it was received."`
}

type receiptIssueCmd struct {
	Rev  string `arg:"" help:"The entry."`
	Task string `placeholder:"TEXT" help:"What was done."`
	Body bool   `help:"Include the entry's content and metadata. A later erasure cannot reach them."`
	answerFlag
	believeFlags
	signerFlag
}

func (c *receiptIssueCmd) Help() string {
	return "If no checkpoint covers the entry, one is made, which takes an admin key. " +
		"Run anchor witness and anchor timestamp first, and the receipt carries their evidence. --policy and --roots pick a checkpoint that meets them."
}

func (c *receiptIssueCmd) Run(e *env) error {
	dispatch, err := cli.ReadEvidence(e.Env, c.Dispatch, cli.JSONEvidence)
	if err != nil {
		return err
	}
	wanted, err := c.trusting(e, nil)
	if err != nil {
		return err
	}
	s, err := e.openAs(c.As)
	if err != nil {
		return err
	}
	options := trust.ReceiptOptions{Task: c.Task, WithBody: c.Body, Dispatch: dispatch, Policy: wanted.Policy, Roots: wanted.Roots}
	return e.printSigned(trust.IssueReceipt(e.Context(), (*repo.Repo)(s), c.Rev, options))
}

type receiptVerifyCmd struct {
	File string `arg:"" help:"The receipt, or - for stdin."`
	documentFlags
	believeFlags
}

func (c *receiptVerifyCmd) Help() string {
	return "It needs no repository. With --data-dir, or inside the issuer's repository or a mirror of it, it also confirms the entry against storage."
}

func (c *receiptVerifyCmd) Run(e *env) error {
	file, err := cli.ReadEvidence(e.Env, &c.File, cli.JSONEvidence)
	if err != nil {
		return err
	}
	options, err := c.options(e, file, c.believeFlags)
	if err != nil {
		return err
	}
	check := trust.VerifyReceipt
	if jsonx.Text(file, "schema_version") == "dsm.certificate.v1" {
		check = trust.VerifyCertificate
	}
	result, err := check(e.Context(), file, options)
	return c.conclude(e, result, err)
}

type receiptRecordCmd struct {
	File string        `arg:"" help:"The receipt, or - for stdin."`
	Key  []keys.Public `placeholder:"HEX" help:"A public key of the issuer's that you trust. Repeatable. Its first receipt needs one, which is then remembered."`
	believeFlags
	signerFlag
}

func (c *receiptRecordCmd) Run(e *env) error {
	file, err := cli.ReadEvidence(e.Env, &c.File, cli.JSONEvidence)
	if err != nil {
		return err
	}
	options, err := c.trusting(e, c.Key)
	if err != nil {
		return err
	}
	return c.create(e, func(s *store.Store) (objects.ID, error) {
		return trust.RecordReceipt(e.Context(), (*repo.Repo)(s), file, options)
	})
}

type receiptListCmd struct {
	JSON bool `help:"Print JSON."`
	cli.Paging
}

func (c *receiptListCmd) Help() string {
	return "Each is checked again, under the keys that were given for its origin. Exits 1 if one fails."
}

func (c *receiptListCmd) Run(e *env) error {
	r, err := e.reader()
	if err != nil {
		return err
	}
	list, rows := []trust.Received{}, [][]string{{"ID", "STATUS", "ISSUER", "ORIGIN", "TRUST", "ISSUED", "TASK"}}
	for received, err := range trust.ReceivedReceipts(e.Context(), r) {
		if err != nil {
			return err
		}
		list = append(list, received)
		rows = append(rows, []string{show.ShortID(received.ID), string(received.Status), received.Issuer, received.Origin, string(received.Trust), received.Time, received.Task})
	}
	switch {
	case c.JSON:
		err = e.PrintJSON(map[string]any{"receipts": list})
	case len(list) == 0:
		e.Printf("No receipt is recorded. `dsm receipt record FILE` keeps one.\n")
	default:
		err = show.Table(e, e.Colours(), rows)
	}
	return cli.Conclude(!slices.ContainsFunc(list, func(r trust.Received) bool { return !r.OK }), err)
}
