package show

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/govern"
)

// Held writes all that an approval of a request would let run. The agent's text is
// indented and escaped, so that none of it can pass for a line of dsm's or hide another.
func Held(w io.Writer, h *govern.Held) {
	Field(w, "request", h.ID.Short())
	Field(w, "agent", h.Agent)
	if h.Rule > 0 {
		Field(w, "held by", h.Name())
	}
	Field(w, "action", h.Action)
	Field(w, "in", h.Dir)
	Field(w, "server", h.Server)
	err := jsonx.Members(h.Args, func(name, value []byte) {
		plain, isText := jsonx.String(value)
		if !isText || plain == "" {
			plain = string(value)
		}
		fmt.Fprintf(w, "  %s:\n", text.Line(string(name)))
		for line := range strings.SplitSeq(strings.TrimSuffix(plain, "\n"), "\n") {
			fmt.Fprintf(w, "  | %s\n", text.Text(line))
		}
	})
	if err != nil || h.Args == nil {
		Field(w, "content", cmp.Or(string(h.Content), "(erased or removed)"))
	}
	for _, id := range h.Attachments {
		Field(w, "attachment", id.Short())
	}
}
