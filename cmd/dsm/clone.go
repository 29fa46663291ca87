package main

import (
	"cmp"
	"fmt"

	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/engine/mirror"
	"github.com/dsmlog/dsm/internal/engine/remote"
	"github.com/dsmlog/dsm/internal/out/show"
	"github.com/dsmlog/dsm/keys"
)

const addressHelp = "URL is a path, ssh://[USER@]HOST[:PORT]/PATH, HOST:PATH, http(s)://HOST/PATH (read only) or s3://BUCKET/PREFIX. See docs/sync.md."

// consentFlags has the fields of store.Consent.
type consentFlags struct {
	Erasures    bool `name:"apply-erasures" help:"Destroy, in the copy too, the bodies that an admin has erased."`
	Truncations bool `name:"apply-truncations" help:"Let the copy follow an admin's truncation."`
	Prunes      bool `name:"apply-prunes" help:"Remove, in the copy too, the shards that an admin has pruned."`
}

type transferFlags struct {
	Quiet bool `short:"q" xor:"output" help:"Print only removals and errors."`
	JSON  bool `xor:"output" help:"Print JSON."`
}

func (f *transferFlags) options(e *env, consent consentFlags) remote.Options {
	options := remote.Options{Store: e.storeOptions(""), Stderr: e.Stderr}
	if options.Apply = mirror.Consent(consent); !f.Quiet {
		options.Progress, options.Uploading = e.Progress("Verifying and copying"), e.Progress("Uploading files")
	}
	return options
}

func (f *transferFlags) print(e *env, consent consentFlags, result *remote.Result, err error) error {
	if err != nil {
		return err
	} else if f.JSON {
		return cmp.Or(e.PrintJSON(result), result.Err())
	}
	if !f.Quiet {
		printAdvances(e, result)
	}
	for _, removal := range result.Removals {
		if removal.Applied {
			e.Notef("applied: %s", text.Line(removal.String()))
		} else {
			e.Notef("not applied: %s; %s", text.Line(removal.String()), remote.Remedy(removal, mirror.Consent(consent)))
		}
	}
	for _, note := range result.Notes {
		e.Notef("note: %s", text.Line(note))
	}
	return result.Err()
}

func printAdvances(e *env, result *remote.Result) {
	for _, shard := range result.Shards {
		e.Printf("%s: %d -> %s, tip %s\n", text.Line(shard.Shard), shard.From, text.Count(shard.To, "entry", "entries"), show.ShortID(shard.Tip))
	}
	summary := "up to date"
	if len(result.Shards)+result.Blobs+result.Anchors > 0 {
		summary = fmt.Sprintf("verified and copied, with %s and %s", text.Count(result.Blobs, "attachment", "attachments"), text.Count(result.Anchors, "anchor file", "anchor files"))
	}
	if len(result.Lacking) > 0 {
		summary = "incomplete"
	}
	e.Printf("%s: %s (%s moved)\n", text.Line(result.URL), summary, show.Size(result.Bytes))
}

type cloneCmd struct {
	URL string        `arg:"" name:"url" help:"The repository to copy."`
	Dir string        `arg:"" help:"The mirror's data directory, which must be missing or empty."`
	Key []keys.Public `placeholder:"HEX" help:"The public key that the repository must rest on. Repeatable. Without it, the first key seen is trusted."`
	transferFlags
}

func (c *cloneCmd) Help() string {
	return addressHelp + " If it is interrupted, the same command goes on where it stopped."
}

func (c *cloneCmd) Run(e *env) error {
	result, err := remote.Clone(e.Context(), c.URL, c.Dir, c.Key, c.options(e, consentFlags{}))
	if err == nil && len(c.Key) == 0 && !c.Quiet {
		if result.Key.IsZero() {
			e.Notef("note: the repository is not signed")
		} else {
			e.Notef("note: no --key was given, so the mirror trusts the key that it found: %s", result.Key)
		}
	}
	return c.print(e, consentFlags{}, result, err)
}
