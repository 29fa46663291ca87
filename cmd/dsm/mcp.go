package main

import (
	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/in/mcp"
	"github.com/dsmlog/dsm/internal/in/wrap"
)

type mcpCmd struct {
	Proxy mcpProxyCmd `cmd:"" help:"Run a stdio MCP server or reach a remote one, and record each tool call sent to it." example:"dsm mcp proxy --data-dir /srv/trail -- npx -y @modelcontextprotocol/server-filesystem .\ndsm mcp proxy --url https://mcp.example.com/mcp --header 'Authorization: Bearer ${MCP_TOKEN}'"`
	Serve mcpServeCmd `cmd:"" help:"Offer the trail and the memory to an agent as MCP tools, over stdio." example:"dsm mcp serve --data-dir /srv/trail --source goose"`
}

type mcpProxyCmd struct {
	wrapFlags
	Source string `default:"mcp" placeholder:"NAME" help:"Who or what acted."`
	Name   string `placeholder:"SERVER" help:"The server's name in the record and in rules. Default: the one that it gives itself."`

	URL    string   `placeholder:"URL" nonempty:"" help:"A server of Streamable HTTP, in place of a program."`
	Header []string `placeholder:"HEADER" help:"With --url: 'Name: value', where $${VAR} is a variable, or @FILE with one on each line. Never recorded. Repeatable."`
}

func (c *mcpProxyCmd) Help() string {
	return "Bytes pass unchanged in both directions. A call's intent is durable before the server sees it, and its result before the client does."
}

func (c *mcpProxyCmd) Run(e *env) error {
	c.needsTrail = true
	job := wrap.Job{Labels: record.Labels{Source: c.Source}}
	switch {
	case c.URL == "" && len(c.Header) > 0:
		return fault.Invalid("--header goes with --url")
	case c.URL == "":
		return c.wrap(e, job, func(r *record.Recorder, job wrap.Job) (int, error) { return mcp.Proxy(r, job, c.Name) })
	case len(c.Command) > 0:
		return fault.Invalid("name either a program or a --url")
	}
	remote, err := mcp.NewRemote(c.URL, c.Header, c.settings(e).CAFile)
	if err != nil {
		return err
	}
	c.needsNoProgram, c.secrets = true, remote.Secrets
	return c.wrap(e, job, func(r *record.Recorder, job wrap.Job) (int, error) {
		return mcp.ProxyRemote(r, job, c.Name, remote), nil
	})
}

type mcpServeCmd struct {
	trailFlags
	Source string   `default:"mcp" placeholder:"NAME" help:"The agent's name in what it records."`
	Read   []string `placeholder:"GLOB" help:"Also let the agent read these shards, besides those that its key may write. Repeatable."`
	watchFlag
}

func (c *mcpServeCmd) Help() string {
	return "The tools record, search and verify. None of them erases or truncates."
}

func (c *mcpServeCmd) Run(e *env) error {
	redactor, err := c.redactor(e)
	if err != nil {
		return err
	}
	s, err := e.openWith(e.recorderOptions(c.As))
	if err != nil {
		return err
	}
	return mcp.Serve(e.Context(), s, e.Stdin, e.Stdout, mcp.ServeOptions{
		Shard: c.Shard, Source: c.Source, Redactor: redactor, Version: version(), Read: c.Read, Mode: c.mode(),
	})
}
