package redact

import (
	"slices"
	"sort"

	"github.com/dsmlog/dsm/internal/agent/redact/toolcall"
)

// confine cuts the edits of shell text down so that each stays within one word, and
// leaves every program and substitution. It parses only where there is something to hide.
func confine(edits []edit, text []byte) []edit {
	if !slices.ContainsFunc(edits, func(e edit) bool { return !e.isCertain }) {
		return edits
	}
	stretches := toolcall.Stretches(text)
	var confined []edit
	for _, e := range edits {
		if e.isCertain {
			confined = append(confined, e)
			continue
		}
		first := sort.Search(len(stretches), func(i int) bool { return stretches[i].End > e.start })
		for _, s := range stretches[first:] {
			if s.Start >= e.end {
				break
			}
			if part := e; s.Word == stretches[first].Word {
				part.start, part.end, part.isMore = max(e.start, s.Start), min(e.end, s.End), s != stretches[first]
				confined = append(confined, part)
			}
		}
	}
	return confined
}
