package main

import (
	"cmp"
	"strings"

	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/in/collector"
	"github.com/dsmlog/dsm/internal/out/show"
)

type tokenCmd struct {
	Add    tokenAddCmd    `cmd:"" help:"Let an agent append through the collector, and print its token, once." example:"dsm token add billing-bot > billing-bot.token\ndsm token add shop --shard sessions --shard 'orders-*'"`
	List   tokenListCmd   `cmd:"" help:"List the tokens, by their agents and IDs." example:"dsm token list"`
	Revoke tokenRevokeCmd `cmd:"" help:"End an agent's tokens, at once. What it wrote stays valid." example:"dsm token revoke billing-bot"`
}

type tokenAddCmd struct {
	Agent string   `arg:"" help:"Whose entries they will be."`
	Shard []string `placeholder:"GLOB" help:"A shard that it may append to; * matches any text. Default: sessions. Repeatable."`
	signerFlag
}

func (c *tokenAddCmd) Help() string {
	return "An agent with no key on this machine is registered and given one, which takes an admin key. See docs/collector.md."
}

func (c *tokenAddCmd) Run(e *env) error {
	s, err := e.openAs(c.As)
	if err != nil {
		return err
	}
	token, err := collector.AddToken(e.Context(), s, c.Agent, c.Shard)
	if err == nil {
		e.Printf("%s\n", token)
	}
	return err
}

func (e *env) tokens() (*collector.Tokens, error) {
	s, err := e.open()
	if err != nil {
		return nil, err
	}
	return collector.TokensOf(s)
}

type tokenListCmd struct {
	JSON bool `help:"Print JSON."`
}

func (c *tokenListCmd) Run(e *env) error {
	tokens, err := e.tokens()
	if err != nil {
		return err
	}
	list, err := tokens.List()
	if err = cmp.Or(err, tokens.Unserved()); list == nil {
		return err
	} else if c.JSON {
		return cmp.Or(e.PrintJSON(map[string]any{"tokens": list}), err)
	}
	rows := [][]string{{"ID", "AGENT", "ADDED", "SHARDS"}}
	for _, t := range list {
		rows = append(rows, []string{t.ID, t.Agent, show.Time(t.Added), strings.Join(t.Shards, ",")})
	}
	return cmp.Or(show.Table(e, e.Colours(), rows), err)
}

type tokenRevokeCmd struct {
	Who string `arg:"" name:"agent" help:"An agent's name, or the ID of one token."`
}

func (c *tokenRevokeCmd) Run(e *env) error {
	tokens, err := e.tokens()
	if err != nil {
		return err
	}
	revoked, err := tokens.Revoke(c.Who)
	if err == nil {
		e.Notef("note: revoked %s of %s", text.Count(len(revoked), "token", "tokens"), text.Line(revoked[0].Agent))
	}
	return err
}
