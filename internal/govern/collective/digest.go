package collective

import (
	"cmp"
	"time"

	"github.com/dsmlog/dsm/objects"
)

// Digest sums up what was shared in one period.
type Digest struct {
	Start   time.Time      `json:"start"`
	Entries int            `json:"entries"`
	Agents  map[string]int `json:"agents"`
	// Kinds counts by action, or by type where there is none.
	Kinds map[string]int `json:"kinds"`
	// Hash is that of the lane entries' IDs in merged order, one a line.
	Hash objects.ID `json:"hash"`
}

// Digests returns one digest for each hour, day, week or month in which anything
// was shared. Periods are in UTC, and a week starts on Monday.
func (v *View) Digests(period string, f Filter) ([]Digest, error) {
	picked, err := v.pick(f)
	if err != nil {
		return nil, err
	}
	digests := []Digest{}
	for len(picked) > 0 {
		d := Digest{Start: startOf(period, picked[0].time), Agents: map[string]int{}, Kinds: map[string]int{}}
		var ids []byte
		for ; len(picked) > 0 && startOf(period, picked[0].time).Equal(d.Start); picked = picked[1:] {
			item := picked[0]
			d.Entries++
			d.Agents[item.agent]++
			d.Kinds[cmp.Or(item.decision.Action, item.decision.Type)]++
			ids = append(ids, item.ID.String()+"\n"...)
		}
		d.Hash = objects.Sum(ids)
		digests = append(digests, d)
	}
	return digests, nil
}

func startOf(period string, t time.Time) time.Time {
	const day = 24 * time.Hour
	switch t = t.UTC(); period {
	case "hour":
		return t.Truncate(time.Hour)
	case "week":
		return t.Truncate(7 * day) // Go counts time from a Monday
	case "month":
		return time.Date(t.Year(), t.Month(), 1, 0, 0, 0, 0, time.UTC)
	}
	return t.Truncate(day)
}
