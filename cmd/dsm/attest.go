package main

import (
	"io"
	"strings"

	"github.com/dsmlog/dsm/internal/cli"
	"github.com/dsmlog/dsm/repo"
	"github.com/dsmlog/dsm/trust"
)

type attestCmd struct {
	Create attestCreateCmd `cmd:"" help:"Print a signed attestation. It holds hashes, and not the data." example:"dsm attest create --input prompt.txt --output answer.txt --model small-1 > attestation.json"`
	Verify attestVerifyCmd `cmd:"" help:"Check an attestation of dsm's or Daryl's, and compare it with the data." example:"dsm attest verify attestation.json --input prompt.txt --output answer.txt"`
}

type attestedFlags struct {
	Input      *string `xor:"input" placeholder:"FILE" help:"What the model was given, or - for stdin."`
	InputText  *string `xor:"input" placeholder:"TEXT" help:"The same, as an argument."`
	Output     *string `xor:"answer" placeholder:"FILE" help:"What it gave, or - for stdin."`
	OutputText *string `xor:"answer" placeholder:"TEXT" help:"The same, as an argument."`
}

func (f *attestedFlags) data(e *env) (data trust.Data, err error) {
	open := func(path, text *string) (io.Reader, error) {
		switch {
		case path != nil:
			return e.OpenEvidence(*path)
		case text != nil:
			return strings.NewReader(*text), nil
		}
		return nil, nil
	}
	if data.Input, err = open(f.Input, f.InputText); err == nil {
		data.Output, err = open(f.Output, f.OutputText)
	}
	return data, err
}

type attestCreateCmd struct {
	attestedFlags
	Model string `required:"" placeholder:"NAME" help:"The model."`
	Entry string `nonempty:"" placeholder:"REV" help:"The entry that records the call."`
	answerFlag
	signerFlag
}

func (c *attestCreateCmd) Run(e *env) error {
	dispatch, err := cli.ReadEvidence(e.Env, c.Dispatch, cli.JSONEvidence)
	if err != nil {
		return err
	}
	data, err := c.data(e)
	if err != nil {
		return err
	}
	s, err := e.openAs(c.As)
	if err != nil {
		return err
	}
	return e.printSigned(trust.Attest(e.Context(), (*repo.Repo)(s), data, trust.AttestOptions{Model: c.Model, Entry: c.Entry, Dispatch: dispatch}))
}

type attestVerifyCmd struct {
	File string `arg:"" help:"The attestation, or - for stdin."`
	attestedFlags
	documentFlags
}

func (c *attestVerifyCmd) Run(e *env) error {
	file, err := cli.ReadEvidence(e.Env, &c.File, cli.JSONEvidence)
	if err != nil {
		return err
	}
	data, err := c.data(e)
	if err != nil {
		return err
	}
	options, err := c.options(e, file, believeFlags{})
	if err != nil {
		return err
	}
	result, err := trust.VerifyAttestation(e.Context(), file, data, options)
	return c.conclude(e, result, err)
}
