package main

import (
	"bufio"
	"cmp"
	"context"
	"runtime/debug"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/input"
	"github.com/dsmlog/dsm/internal/cli"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/out/source"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/memory"
	"github.com/dsmlog/dsm/repo"
)

type memoryCmd struct {
	Fact       memoryAddCmd     `cmd:"" help:"Record something observed." example:"dsm memory fact 'The parcel weighs 2 kg.' --source-ref sessions:3f9a1c"`
	Hypothesis memoryAddCmd     `cmd:"" help:"Record something supposed." example:"dsm memory hypothesis 'It broke in transit.' --confidence 0.6"`
	Inference  memoryAddCmd     `cmd:"" help:"Record a conclusion from other records." example:"dsm memory inference 'The carrier is liable.' --depends-on 3f9a1c --depends-on 77b2e0"`
	Decision   memoryAddCmd     `cmd:"" help:"Record a choice and what it rests on." example:"dsm memory decision 'Refund order 1042.' --depends-on 5d01aa"`
	Explain    memoryExplainCmd `cmd:"" help:"Verify the shard, and show what a decision rests on." example:"dsm memory explain 9c1e42 --depth 5\ndsm memory explain 9c1e42 --markdown > why.md"`
}

type memoryAddCmd struct {
	Statement    string   `arg:"" help:"The text. - reads it from stdin."`
	DependsOn    []string `placeholder:"ID" help:"A memory record of this shard that it rests on. Repeatable."`
	SourceRef    []string `placeholder:"SHARD:ID" help:"An entry that it comes from, as SHARD:ID or any REV. Repeatable."`
	Supersedes   []string `placeholder:"ID" help:"A memory record of this shard that it replaces. Repeatable."`
	Confidence   *float64 `placeholder:"F" help:"How sure the agent is, from 0 to 1."`
	AllowMissing bool     `help:"Store a reference that does not resolve, instead of refusing it."`
	Shard        string   `default:"agent_memory" placeholder:"SHARD" help:"The shard of memory records."`
	SessionID    string   `placeholder:"ID" help:"The session it belongs to."`
	Source       string   `default:"cli" placeholder:"NAME" help:"Who or what claims it."`
	detailFlags
}

func (c *memoryAddCmd) Run(e *env, parsed *kong.Context) error {
	claim := memory.Claim{
		Kind: memory.Kind(parsed.Selected().Name), Statement: c.Statement, Confidence: c.Confidence,
		DependsOn: c.DependsOn, Supersedes: c.Supersedes, AllowMissing: c.AllowMissing, SessionID: c.SessionID, Source: c.Source,
	}
	if c.Statement == "-" {
		text, err := e.readStdin()
		if err != nil {
			return err
		}
		claim.Statement = strings.TrimRight(string(input.TrimMark(text)), "\r\n")
	}
	for _, ref := range c.SourceRef {
		shard, entry := shape.SplitSourceRef(ref)
		claim.SourceRefs = append(claim.SourceRefs, memory.SourceRef{Shard: shard, Entry: entry})
	}
	if asked, err := c.ask(e, false, request{
		"op": "memory.add", "shard": c.Shard, "kind": claim.Kind, "statement": claim.Statement, "confidence": c.Confidence, "depends_on": c.DependsOn,
		"supersedes": c.Supersedes, "source_refs": claim.SourceRefs, "allow_missing": c.AllowMissing, "session_id": c.SessionID, "source": c.Source,
	}); asked {
		return err
	}
	r, d, err := c.open(e)
	if err != nil {
		return err
	}
	claim.Metadata, claim.Evidence, claim.Redaction = d.Metadata, d.Blobs, d.Redaction
	id, err := memory.Add(r, c.Shard, claim)
	if err == nil {
		e.PrintID(id)
	}
	return err
}

type memoryExplainCmd struct {
	Decision string `arg:"" help:"The decision: a REV, or the hash or id that it had in Daryl."`
	Shard    string `default:"agent_memory" placeholder:"SHARD" help:"The shard of memory records."`
	Depth    int    `default:"2" placeholder:"N" help:"How many levels of dependencies to follow."`
	JSON     bool   `xor:"format" help:"Print JSON (agent_memory.explain.v1)."`
	Markdown bool   `xor:"format" help:"Print an audit report in Markdown."`
	trustFlag
	cli.Paging
}

func (c *memoryExplainCmd) Help() string {
	return "If the shard fails verification, the output says so first and marks the records that fail, and the exit code is 1."
}

func (c *memoryExplainCmd) Validate() error {
	if c.Depth < 0 {
		return fault.Invalid("--depth cannot be negative")
	}
	return nil
}

func (c *memoryExplainCmd) Run(e *env) error {
	// Most of the heap is an index with no pointers, so collecting sooner costs little.
	debug.SetGCPercent(50)
	ctx, r, trusted, _ := c.verifying(e) // r then fails likewise, and the report says so
	report, err := memory.Explain(ctx, r, c.Decision, memory.ExplainOptions{Shard: c.Shard, Depth: cmp.Or(c.Depth, -1), Keys: trusted})
	c.NoPager = c.NoPager || c.JSON
	printErr := e.Escaped(func(w *bufio.Writer) (err error) {
		var text []byte
		switch {
		case c.JSON:
			text, err = report.JSON()
		case c.Markdown:
			text = []byte(report.Markdown())
		default:
			report.WriteTree(w)
		}
		_, _ = w.Write(text) // Flush reports it
		return err
	})
	if err = cmp.Or(err, printErr); err == nil && !report.OK() {
		return cli.ErrFailed
	}
	return err
}

// remembering opens the repository, or Daryl's data, for package memory.
func (e *env) remembering() (*repo.Repo, error) {
	r, err := e.reader()
	if err != nil {
		r = source.Failing(err)
	}
	return (*repo.Repo)(store.Over(r)), err
}

// verifying is remembering for a command that verifies, with progress, under the keys given.
func (f *trustFlag) verifying(e *env) (ctx context.Context, r *repo.Repo, trusted []keys.Public, err error) {
	r, err = e.remembering()
	return verify.WithProgress(e.Context(), e.Progress("Verifying")), r, f.Key, err
}
