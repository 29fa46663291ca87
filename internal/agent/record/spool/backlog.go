package spool

import "time"

// Backlog is what waits to be written to a repository.
type Backlog struct {
	// Events wait in the spool. Lost did not fit, and wait to be written as a gap.
	Events, Lost int
	// Oldest is when the first of either happened, and Reason why it could not be written.
	Oldest time.Time
	Reason string
	// Newest is when the last happened.
	Newest time.Time
}

// Sum returns the backlog of some queues.
func Sum(queues []*Queue) (b Backlog, err error) {
	note := func(first, last time.Time, reason func() string) {
		if last.After(b.Newest) {
			b.Newest = last
		}
		if b.Oldest.IsZero() || first.Before(b.Oldest) {
			b.Oldest, b.Reason = first, reason()
		}
	}
	for _, q := range queues {
		l, err := q.List()
		if err != nil {
			return b, err
		}
		for _, item := range l.Items {
			b.Events += item.Events
		}
		if len(l.Items) > 0 {
			note(l.Items[0].Time, l.Items[len(l.Items)-1].Time, l.Items[0].Reason)
		}
		if gap := l.Gap(); len(gap.Reasons) > 0 {
			b.Lost += gap.Lost
			note(gap.First, gap.Last, func() string { return gap.Reasons[0] })
		}
	}
	return b, nil
}
