package collective

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/objects"
)

// Item is a shared entry, told at some tier: 0 has the labels, 1 adds a summary,
// 2 the detail and key findings, and 3 has the whole content in their place.
type Item struct {
	ID     objects.ID `json:"id"`
	Time   time.Time  `json:"timestamp"`
	Agent  string     `json:"agent"`
	Type   string     `json:"type"`
	Action string     `json:"action,omitempty"`
	Entry  objects.ID `json:"entry"`
	Tier   int        `json:"tier"`
	// Gone means that the entry's body was erased, pruned or cut off.
	Gone        bool            `json:"gone,omitempty"`
	Summary     string          `json:"summary,omitempty"`
	Detail      string          `json:"detail,omitempty"`
	KeyFindings json.RawMessage `json:"key_findings,omitempty"`
	Content     json.RawMessage `json:"content,omitempty"`
}

const (
	fullTier      = 3
	summaryLength = 100
	detailLength  = 1000
)

// Line returns the item as one line of text.
func (i *Item) Line() string {
	words := []string{i.ID.Short(), i.Time.Format(time.RFC3339), i.Agent, i.Type, i.Action, cmp.Or(string(i.Content), i.Detail, i.Summary), string(i.KeyFindings)}
	if i.Gone {
		words = append(words, "(no longer held)")
	}
	return text.Line(strings.Join(slices.DeleteFunc(words, func(word string) bool { return word == "" }), " "))
}

// Reading says how much to read. Zero Last and MaxTokens set no limit.
type Reading struct {
	Filter
	Last, Tier, MaxTokens int
	// JSON says that the budget is for lines of JSON, and not of text.
	JSON bool
}

// Read returns the newest items, oldest first, and how many matched. To fit a
// budget it lowers the tier, and at tier 0 drops the oldest items.
func (v *View) Read(r Reading) (items []Item, matched int, err error) {
	if r.Tier < 0 || r.Tier > fullTier || r.Last < 0 || r.MaxTokens < 0 {
		return nil, 0, fault.Invalid("the tier must be from 0 to %d, and no limit can be negative", fullTier)
	}
	picked, err := v.pick(r.Filter)
	if err != nil {
		return nil, 0, err
	}
	if matched = len(picked); r.Last > 0 {
		picked = picked[max(matched-r.Last, 0):]
	}
	for tier := r.Tier; ; tier-- {
		items, fits, err := v.fill(picked, tier, &r)
		if err != nil || fits || tier == 0 {
			slices.Reverse(items)
			return items, matched, err
		}
	}
}

// fill returns items from the newest back, as long as the budget lasts.
func (v *View) fill(picked []*shared, tier int, r *Reading) (items []Item, fits bool, err error) {
	used := 0
	for _, one := range slices.Backward(picked) {
		item, err := v.item(one, tier)
		if err != nil {
			return nil, false, err
		}
		line := []byte(item.Line())
		if r.JSON {
			if line, err = jsonx.Marshal(item); err != nil {
				return nil, false, err
			}
		}
		if used += text.Tokens(string(line) + "\n"); r.MaxTokens > 0 && used > r.MaxTokens {
			return items, false, nil
		}
		items = append(items, item)
	}
	return items, true, nil
}

func (v *View) item(one *shared, tier int) (Item, error) {
	item := Item{ID: one.ID, Time: one.time, Agent: one.agent, Type: one.decision.Type, Action: one.decision.Action, Entry: one.Entry, Tier: tier}
	if tier == 0 {
		return item, nil
	}
	entry, err := v.s.Resolve(fmt.Sprintf("%s@%d", one.Shard, one.Seq))
	switch {
	case errors.Is(err, fault.ErrNotFound) || err == nil && (entry.ID != one.Entry || entry.Erased):
		item.Gone = true
		return item, nil
	case err != nil:
		return item, err
	case !v.rules.Describes(one.decision, entry):
		return item, fault.Damaged("the decision on %s describes another entry", one.Entry.Short()).WithHint("see all that is wrong with: dsm policy verify")
	case tier == fullTier:
		item.Content = slices.Clone(entry.Content)
		return item, nil
	}
	if item.Summary = textOf(entry.Content, "summary", summaryLength); tier > 1 {
		item.Detail, item.KeyFindings = textOf(entry.Content, "detail", detailLength), slices.Clone(jsonx.Member(entry.Content, "key_findings"))
	}
	return item, nil
}

// textOf returns the named member of content, else its statement, else all of it, cut to length.
func textOf(content []byte, name string, length int) string {
	text := string(content)
	for _, value := range [][]byte{jsonx.Member(content, name), jsonx.Member(content, "statement"), content} {
		if found, isText := jsonx.String(value); isText {
			text = found
			break
		}
	}
	if utf8.RuneCountInString(text) > length {
		return fmt.Sprintf("%.*s…", length-1, text)
	}
	return text
}
