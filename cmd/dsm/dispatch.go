package main

import (
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/cli"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/repo"
	"github.com/dsmlog/dsm/trust"
)

type dispatchCmd struct {
	Create dispatchCreateCmd `cmd:"" help:"Print a signed request that rests on an entry." example:"dsm dispatch create plans --target worker --task '{\"order\":1042}' > dispatch.json"`
	Route  dispatchRouteCmd  `cmd:"" help:"Print a dispatch with one more hop, signed here." example:"dsm dispatch route dispatch.json > routed.json"`
	Verify dispatchVerifyCmd `cmd:"" help:"Check a dispatch of dsm's or Daryl's, and its chain to a receipt." example:"dsm dispatch verify routed.json --receipt receipt.json --key \"$(cat a.key)\" --receipt-key \"$(cat b.key)\""`
}

type dispatchCreateCmd struct {
	Rev       string      `arg:"" help:"The entry that gives rise to the request."`
	Target    string      `required:"" placeholder:"AGENT" help:"The agent that is to do the work, by its key's name."`
	TargetKey keys.Public `placeholder:"HEX" help:"The key that its receipt must be under."`
	Task      string      `placeholder:"TEXT" help:"What is asked: text or JSON, kept exactly."`
	signerFlag
}

func (c *dispatchCreateCmd) Run(e *env) error {
	options := trust.DispatchOptions{Target: c.Target, Task: c.Task, TargetKey: c.TargetKey}
	s, err := e.openAs(c.As)
	if err != nil {
		return err
	}
	return e.printSigned(trust.Dispatch(e.Context(), (*repo.Repo)(s), c.Rev, options))
}

type dispatchRouteCmd struct {
	File string `arg:"" help:"The dispatch, or - for stdin."`
	signerFlag
}

func (c *dispatchRouteCmd) Run(e *env) error {
	file, err := cli.ReadEvidence(e.Env, &c.File, cli.JSONEvidence)
	if err != nil {
		return err
	}
	s, err := e.openAs(c.As)
	if err != nil {
		return err
	}
	return e.printSigned(trust.Route(e.Context(), (*repo.Repo)(s), file))
}

type dispatchVerifyCmd struct {
	File string `arg:"" help:"The dispatch, or - for stdin."`
	documentFlags
	RouterKey  []keys.Public `placeholder:"HEX" help:"Trust this key for the hops, in place of --key. Repeatable."`
	Receipt    *string       `placeholder:"FILE" help:"The receipt that must answer the dispatch."`
	ReceiptKey []keys.Public `placeholder:"HEX" help:"Trust this key for the receipt, in place of --key. Repeatable."`
	ReceiptDir string        `nonempty:"" placeholder:"DIR" help:"The target's repository, to confirm the receipt against. --data-dir is the dispatcher's."`
	believeFlags
	RouteTime string `nonempty:"" placeholder:"TIME" help:"Daryl: the time that its routing hash covers."`
}

func (c *dispatchVerifyCmd) Run(e *env) error {
	file, err := cli.ReadEvidence(e.Env, &c.File, cli.JSONEvidence)
	if err != nil {
		return err
	}
	options := trust.ChainOptions{RouteTime: c.RouteTime}
	if options.Dispatcher, err = c.options(e, file, believeFlags{}); err != nil {
		return err
	}
	options.RouterKeys = c.RouterKey
	if err := c.addReceipt(e, &options); err != nil {
		return err
	}
	result, err := trust.VerifyDispatch(e.Context(), file, options)
	return c.conclude(e, result, err)
}

func (c *dispatchVerifyCmd) addReceipt(e *env, options *trust.ChainOptions) (err error) {
	if c.Receipt == nil && (c.ReceiptKey != nil || c.ReceiptDir != "" || c.believeFlags != believeFlags{}) {
		return fault.Invalid("--receipt-key, --receipt-dir, --policy and --roots need --receipt")
	}
	if options.Receipt, err = cli.ReadEvidence(e.Env, c.Receipt, cli.JSONEvidence); err != nil {
		return err
	}
	if options.Target, err = c.trusting(e, c.ReceiptKey); err != nil || c.ReceiptDir == "" {
		return err
	}
	e.DataDir = c.ReceiptDir
	options.Target.Storage, err = e.reader()
	return err
}
