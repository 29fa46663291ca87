package main

import (
	"net"
	"strconv"
	"strings"

	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/format/checkpoint"
	"github.com/dsmlog/dsm/internal/format/witness"
	"github.com/dsmlog/dsm/internal/out/show"
)

type witnessCmd struct {
	Init   witnessInitCmd   `cmd:"" help:"Make the witness's key, and print it as a policy file takes it." example:"dsm witness init example.com/witness"`
	Add    witnessAddCmd    `cmd:"" help:"Take checkpoints from a repository's key." example:"dsm witness add \"$(cat billing.vkey)\""`
	Remove witnessRemoveCmd `cmd:"" help:"Stop taking checkpoints from a key. What was cosigned is remembered." example:"dsm witness remove \"$(cat billing.vkey)\""`
	List   witnessListCmd   `cmd:"" help:"List the origins, with their keys and the size last cosigned." example:"dsm witness list"`
	Serve  witnessServeCmd  `cmd:"" help:"Answer the C2SP witness protocol until interrupted." example:"dsm witness serve --listen 127.0.0.1:7380"`
}

type witnessStateFlag struct {
	State string `default:".dsm-witness" placeholder:"DIR" help:"The witness's key and memory."`
}

type witnessInitCmd struct {
	Name string `arg:"" help:"Its name in cosignatures, such as example.com/witness."`
	witnessStateFlag
}

func (c *witnessInitCmd) Run(e *env) error {
	state, err := witness.Init(c.State, c.Name)
	if err == nil {
		e.Printf("%s\n", state.Key())
	}
	return err
}

type witnessLogArg struct {
	Key string `arg:"" name:"vkey" help:"What the repository's 'dsm anchor key' prints."`
	witnessStateFlag
}

func (a *witnessLogArg) apply(change func(*witness.State, checkpoint.LogKey) error) error {
	key, err := checkpoint.ParseLogKey(strings.TrimSpace(a.Key))
	if err != nil {
		return err
	}
	state, err := witness.Open(a.State)
	if err != nil {
		return err
	}
	return change(state, key)
}

type witnessAddCmd struct{ witnessLogArg }

func (c *witnessAddCmd) Run(*env) error { return c.apply((*witness.State).Add) }

type witnessRemoveCmd struct{ witnessLogArg }

func (c *witnessRemoveCmd) Run(*env) error { return c.apply((*witness.State).Remove) }

type witnessListCmd struct {
	JSON bool `help:"Print JSON."`
	witnessStateFlag
}

func (c *witnessListCmd) Run(e *env) error {
	state, err := witness.Open(c.State)
	if err != nil {
		return err
	}
	logs, err := state.Logs()
	if err != nil {
		return err
	}
	listed, rows := []map[string]any{}, [][]string{{"ORIGIN", "SIZE", "KEYS"}}
	for _, log := range logs {
		vkeys := []string{}
		for _, key := range log.Keys {
			vkeys = append(vkeys, key.String())
		}
		listed = append(listed, map[string]any{"origin": log.Origin, "size": log.Size(), "keys": vkeys})
		rows = append(rows, []string{log.Origin, strconv.FormatUint(log.Size(), 10), strings.Join(vkeys, " ")})
	}
	if c.JSON {
		return e.PrintJSON(map[string]any{"key": state.Key(), "logs": listed})
	}
	e.Printf("Witness %s\n\n", state.Key())
	return show.Table(e, e.Colours(), rows)
}

type witnessServeCmd struct {
	Listen string `default:"127.0.0.1:7380" placeholder:"HOST:PORT" help:"Where to listen. Port 0 picks a free one."`
	witnessStateFlag
}

func (c *witnessServeCmd) Help() string {
	return "It prints its URL once it listens. Run it where the repository's operator cannot write. See docs/anchoring.md."
}

func (c *witnessServeCmd) Run(e *env) error {
	state, err := witness.Open(c.State)
	if err != nil {
		return err
	}
	return state.Serve(e.Context(), c.Listen,
		func(address net.Addr) { e.Printf("http://%s\n", address) },
		func(note string) { e.Notef("%s", text.Line(note)) })
}
