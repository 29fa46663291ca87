package memory

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/base/canon"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

// maxIndent is the level past which the tree stops moving right and numbers its
// levels instead, so that a long chain does not take quadratic room.
const maxIndent = 16

// WriteTree writes an explanation that [Explain] returned, for a terminal. Each
// record is spelled out once.
func (e *Explanation) WriteTree(w io.Writer) {
	if e.root == nil {
		return
	}
	t := &tree{w: w, shown: map[*node]bool{}, unresolved: map[SourceRef]bool{}}
	for _, warning := range e.Warnings {
		switch warning.Code {
		case codeIntegrity:
			fmt.Fprintf(w, "DO NOT RELY ON THIS: %s\n\n", text.Line(warning.Message))
		case codeSource:
			t.unresolved[SourceRef{Shard: warning.Shard, Entry: normal(warning.Hash)}] = true
		}
	}
	for stack := []branch{{edge: edge{to: e.root}}}; len(stack) > 0; {
		top := len(stack) - 1
		stack = append(stack[:top], t.write(stack[top])...)
	}
	fmt.Fprintln(w)
	for _, warning := range e.Warnings {
		if warning.Code != codeIntegrity {
			fmt.Fprintf(w, "warning: %s: %s (%s)\n", warning.Code, warning.Message, warning.subject())
		}
	}
	if e.OK() {
		fmt.Fprintf(w, "verification: %s (%s)\n", e.Status, trustText(e.trust))
	} else {
		fmt.Fprintf(w, "verification: %s\nnext: %s\n", e.Status, text.Line(e.hint()))
	}
}

func trustText(trust verdict.Trust) string {
	const limit = "; it shows what was recorded, not that it is true"
	switch trust {
	case verdict.TrustPinned:
		return "under the key you gave" + limit
	case verdict.TrustRepository:
		return "signer taken from the repository" + limit
	}
	return string(trust) + limit
}

func (w *Warning) subject() string {
	switch {
	case w.hasRef():
		return short(w.Ref)
	case w.Shard != "":
		return text.Line(w.Shard) + ":" + short(w.Hash)
	case len(w.Hashes) > 1:
		return fmt.Sprintf("%s and %d more", short(w.Hashes[0]), len(w.Hashes)-1)
	case len(w.Hashes) == 1:
		return short(w.Hashes[0])
	}
	return short(w.Hash)
}

func short(ref string) string {
	if id, err := objects.ParseID(ref); err == nil {
		return id.Short()
	}
	return text.Line(ref)
}

type tree struct {
	w          io.Writer
	shown      map[*node]bool
	unresolved map[SourceRef]bool
}

// branch is an edge in its place: head starts its first line, and indent the others.
type branch struct {
	edge
	level        int
	head, indent string
}

// write writes one branch, and returns those beneath it, last first.
func (t *tree) write(b branch) []branch {
	n := b.to
	if b.level > maxIndent {
		b.head += fmt.Sprintf("[level %d] ", b.level)
	}
	if n == nil {
		fmt.Fprintf(t.w, "%smissing %s\n", b.head, short(b.ref))
		return nil
	}
	fmt.Fprintf(t.w, "%s%s%s\n", b.head, t.title(n), b.caveat())
	if t.shown[n] || n.erased || n.lost {
		return nil
	}
	t.shown[n] = true
	margin := b.indent + "  "
	if len(n.edges) > 0 {
		margin = b.indent + "│ "
	}
	for _, line := range t.details(n) {
		fmt.Fprintf(t.w, "%s%s\n", margin, line)
	}
	var beneath []branch
	for i, e := range slices.Backward(n.edges) {
		head, indent := "├─ ", "│  "
		if i == len(n.edges)-1 {
			head, indent = "└─ ", "   "
		}
		if b.level >= maxIndent {
			indent = ""
		}
		beneath = append(beneath, branch{e, b.level + 1, b.indent + head, b.indent + indent})
	}
	return beneath
}

// caveat marks a reference that a verdict on another tool's chain does not vouch for.
func (e edge) caveat() string {
	if ref := normal(e.ref); ref == "" || e.to.aka == "" || ref == normal(e.to.aka) || ref == e.to.id.String() {
		return ""
	}
	return "  (cited by an id that its source did not hash)"
}

func (t *tree) title(n *node) string {
	if n.lost {
		return "unreadable " + short(n.Hash) + "  FAILS VERIFICATION"
	}
	parts := []string{string(n.Kind) + " " + short(n.Hash)}
	switch {
	case n.withheld:
		parts = append(parts, "(withheld)")
	case n.erased:
		parts = append(parts, "(erased)")
	case t.shown[n]:
		parts = append(parts, "(shown above)")
	case n.Confidence != nil:
		parts = append(parts, n.Time.UTC().Format(time.RFC3339), "confidence "+canon.Float(*n.Confidence).String())
	default:
		parts = append(parts, n.Time.UTC().Format(time.RFC3339))
	}
	if !n.stands {
		parts = append(parts, "FAILS VERIFICATION")
	}
	return strings.Join(parts, "  ")
}

// details quotes the statement, so that it cannot pass for a line of the tree.
func (t *tree) details(n *node) (lines []string) {
	for _, line := range statementLines(n.Statement) {
		lines = append(lines, "> "+line)
	}
	cited := map[SourceRef]bool{}
	for _, s := range n.SourceRefs {
		line := "source: " + text.Line(s.Shard) + ":" + short(s.Entry)
		if s.Entry = normal(s.Entry); t.unresolved[s] {
			line += " (not found)"
		}
		if !cited[s] {
			cited[s], lines = true, append(lines, line)
		}
	}
	for _, blob := range n.Evidence {
		lines = append(lines, fmt.Sprintf("evidence: %s (%s, %d bytes)", text.Line(blob.Name), blob.ID.Short(), blob.Size))
	}
	if n.edges == nil && len(n.DependsOn) > 0 {
		lines = append(lines, fmt.Sprintf("… and %d beneath it, past --depth", len(n.DependsOn)))
	}
	return lines
}
