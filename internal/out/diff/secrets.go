package diff

import (
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/agent/redact"
	"github.com/dsmlog/dsm/internal/base/patch"
)

func isRedacted(line patch.Line) bool { return strings.Contains(line.Text, redact.Mark) }

func isKept(line patch.Line) bool { return line.Sign == patch.Kept }

func isChanged(line patch.Line) bool { return !isKept(line) }

func hasLine(hunks []patch.Hunk, such func(patch.Line) bool) bool {
	return slices.ContainsFunc(hunks, func(h patch.Hunk) bool { return slices.ContainsFunc(h.Lines, such) })
}

func changesSecret(hunks []patch.Hunk) bool {
	return hasLine(hunks, func(line patch.Line) bool { return isChanged(line) && isRedacted(line) })
}

// aroundSecrets cuts hunks at their redacted context, which matches no file. Git puts a
// hunk at the file's end unless context follows, and needs some to place it at all, so a
// line that is needed for that stays.
func aroundSecrets(hunks []patch.Hunk) (parts []patch.Hunk) {
	add := func(part patch.Hunk) {
		if slices.ContainsFunc(part.Lines, isChanged) {
			parts = append(parts, part)
		}
	}
	for _, h := range hunks {
		part, old, now := patch.Hunk{Old: h.Old, New: h.New}, h.Old, h.New
		for i, line := range h.Lines {
			if line.Sign != patch.Added {
				old++
			}
			if line.Sign != patch.Removed {
				now++
			}
			rest := h.Lines[i+1:]
			if isKept(line) && isRedacted(line) && (len(part.Lines) == 0 || isKept(h.Lines[i-1])) && (len(rest) == 0 || slices.ContainsFunc(rest, isKept)) {
				add(part)
				part = patch.Hunk{Old: old, New: now}
			} else {
				part.Lines = append(part.Lines, line)
			}
		}
		add(part)
	}
	return parts
}

// Refused returns the paths whose redacted lines keep git from applying any of the patch.
func (p *Patch) Refused() (paths []string) {
	for _, f := range p.Files {
		if _, lacks := p.lacks[[3]string{Redacted, f.Path, redactedReason}]; lacks && f.showsSecret() {
			paths = append(paths, f.Path)
		}
	}
	return paths
}

func (f *File) showsSecret() bool {
	return slices.ContainsFunc(f.Steps, func(hunks []patch.Hunk) bool { return hasLine(hunks, isRedacted) })
}
