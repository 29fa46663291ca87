package show

import (
	"fmt"
	"strings"

	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/engine/remote"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/seal"
)

// Erasure returns the lines that tell what an erasure did, and what it did not.
func Erasure(e *seal.Erasure) (lines []string) {
	say := func(format string, args ...any) { lines = append(lines, fmt.Sprintf(format, args...)) }
	verb := "erased"
	if e.DryRun {
		verb = "would erase"
	}
	if e.Subjects > 0 && e.Bodies == 0 && len(e.Remaining)+len(e.Spared) == 0 {
		say("no body that was searched holds the subject")
	}
	for _, shard := range e.Shards {
		if shard.Bodies > 0 {
			say("%s: %s %s (%s)", shard.Shard, verb, text.Count(shard.Bodies, "body", "bodies"), RangesText(shard.Entries))
		} else if e.Subjects == 0 && len(e.Remaining) == 0 {
			say("%s: no body matches that is not erased already", shard.Shard)
		}
		for _, name := range shard.Quarantined {
			say("%s: %s copies and unreadable bytes in %s", shard.Shard, verb, text.Line(name))
		}
		for _, path := range shard.Rewritten {
			say("%s: %s the copies in the archive %s", shard.Shard, verb, text.Line(path))
		}
		for _, path := range shard.Archives {
			say("may still hold a copy: the archive %s", text.Line(path))
		}
	}
	for _, url := range e.Remotes {
		say("may still hold a copy: the remote %s, until: %s", text.Line(url), text.Line(remote.ErasureRemedy(url)))
	}
	if len(e.Blobs) > 0 {
		say("%s %s", verb, text.Count(len(e.Blobs), "attachment", "attachments"))
	}
	for _, id := range e.KeptBlobs {
		say("kept the attachment %s, which another entry may use", id)
	}
	for _, place := range e.Remaining {
		say("remains: %s", placeText(place))
	}
	for _, place := range e.Unsearched {
		say("not searched: %s", placeText(place))
	}
	for _, place := range e.Spared {
		say("spared: %s", placeText(place))
	}
	if e.Subjects > 0 {
		say("may still hold a copy: any %s", seal.UnknownCopies)
	}
	return lines
}

func placeText(p seal.Place) string {
	const most = 8
	names := p.Files
	for _, id := range p.Blobs {
		names = append(names, id.Short())
	}
	switch {
	case len(p.Entries) > 0:
		return fmt.Sprintf("%s: %s", p, RangesText(p.Entries))
	case len(names) > most:
		return fmt.Sprintf("%s: %s and %d more", p, text.Line(strings.Join(names[:most], ", ")), len(names)-most)
	case len(names) > 0:
		return fmt.Sprintf("%s: %s", p, text.Line(strings.Join(names, ", ")))
	}
	return p.String()
}

// Age is that of a rule of retention.
func Age(age journal.Seconds) string {
	if age == 0 {
		return "none"
	}
	return age.String()
}
