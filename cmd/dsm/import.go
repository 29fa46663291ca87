package main

import (
	"cmp"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/foreign/daryl"
	"github.com/dsmlog/dsm/internal/foreign/gef"
	"github.com/dsmlog/dsm/internal/in/transcript"
	"github.com/dsmlog/dsm/internal/out/source"
	"github.com/dsmlog/dsm/keys"
)

type importCmd struct {
	Path  string        `arg:"" optional:"" help:"A transcript of Claude Code, Codex or Gemini CLI, or a folder of them; a Daryl directory; or a GEF ledger or bundle."`
	Agent string        `placeholder:"AGENT" help:"Find this project's past transcripts of claude, codex or gemini, in place of a PATH."`
	Shard string        `placeholder:"SHARD" help:"Transcripts: the shard to fill, by default sessions. Daryl: the one shard to import. GEF: the shard to fill, by default named after the agent."`
	Key   []keys.Public `placeholder:"HEX" help:"GEF: a public key that may have signed. Repeatable."`
	JSON  bool          `help:"Print JSON."`

	AllowUnpinned bool `help:"Daryl: take a sound chain that has no pin, and so may have lost its end."`
	ledgerTrustFlags
	redactFlags
	signerFlag
	serverFlags
}

func (c *importCmd) Run(e *env) error {
	switch {
	case (c.Path == "") == (c.Agent == ""):
		return fault.Invalid("name either a PATH or an --agent").WithHint("for this project's past sessions, run: dsm import --agent claude")
	case c.Agent != "":
		return c.importAgent(e)
	}
	kind, err := source.KindOf(c.Path)
	var found transcript.Found
	if err == nil && kind == source.Ledger {
		found, err = transcript.Under(c.Path)
	}
	switch {
	case err != nil:
		return err
	case len(found.Heads) > 0:
		for _, other := range found.Others {
			e.Notef("warning: %s: not read as a transcript", text.Line(other))
		}
		return c.importTranscripts(e, found.Heads)
	case c.settings(e).Server != "":
		return fault.Invalid("%s holds no transcript, and only those are imported through a collector", c.Path).WithHint("name a repository with --data-dir")
	case len(c.Redact)+len(c.RedactKey)+len(c.RedactFile) > 0:
		return fault.Invalid("%s holds no transcript, and signed records are stored as they are, with nothing redacted", c.Path)
	case kind == source.Daryl && (len(c.Key) > 0 || c.Head != nil || c.AllowMixedAgents):
		return fault.Invalid("--key, --head and --allow-mixed-agents apply to a GEF ledger, and %s is a Daryl directory", c.Path)
	case kind == source.Daryl:
		return c.importDaryl(e)
	}
	return explainDarylPart(e, "import", c.Path, c.importLedger(e))
}

func (c *importCmd) importDaryl(e *env) error {
	s, err := e.openAs(c.As)
	if err != nil {
		return err
	}
	dir, err := daryl.Open(c.Path)
	if err != nil {
		return err
	}
	options := verify.Options{Progress: e.Progress("Verifying")}
	if c.Shard != "" {
		options.Shards = []string{c.Shard}
	}
	source, err := dir.Source(e.Context(), options, c.AllowUnpinned)
	if err != nil {
		return err
	}
	for _, warning := range source.Warnings() {
		e.Notef("warning: %s", text.Line(warning))
	}
	shards, err := source.Import(e.Context(), s)
	if c.JSON {
		return cmp.Or(err, e.PrintJSON(map[string]any{"shards": shards}))
	}
	for _, shard := range shards {
		if shard.Shard != shard.From {
			e.Notef("note: Daryl's shard %q is called %s here", shard.From, shard.Shard)
		}
		e.Printf("%s: %d added, %d already present\n", shard.Shard, shard.Added, shard.Present)
	}
	return err
}

func (c *importCmd) importLedger(e *env) error {
	options, err := c.ledgerOptions(c.Key)
	if err != nil {
		return err
	}
	s, err := e.openAs(c.As)
	if err != nil {
		return err
	}
	result, err := gef.Import(e.Context(), s, c.Path, c.Shard, options)
	if err != nil {
		if source := result.Source; source != nil && !source.Valid && source.Dialect == "" {
			e.Notef("note: it is no agent's transcript either, which is one JSON object a line, in UTF-8")
			e.Notef("note: to record plain JSON Lines, run: dsm append SHARD --stdin < %s", text.Shell(c.Path))
		}
		if result.Added > 0 {
			e.Notef("note: %d records were stored; the same command goes on from there", result.Added)
		}
		return err
	}
	if c.JSON {
		return e.PrintJSON(result)
	}
	for _, w := range result.Source.Warnings {
		e.Notef("warning: line %d: %s", w.Line, text.Line(w.Detail))
	}
	e.Printf("shard: %s\nadded: %d\nalready_present: %d\nchain_head: %s\n", result.Shard, result.Added, result.Present, *result.Source.HeadHash)
	for _, signer := range result.Source.Signers {
		e.Printf("signer: %s\n", signer)
	}
	return nil
}

// explainDarylPart follows the failure of a PATH that was read as GEF, if it is
// only a part of a Daryl directory.
func explainDarylPart(e *env, command, path string, err error) error {
	if err == nil {
		return nil
	}
	if dir := daryl.Around(path); dir != "" {
		e.Notef("note: %s was read as a GEF ledger; if it is Daryl's, run: dsm %s %s", path, command, text.Shell(dir))
	}
	return err
}
