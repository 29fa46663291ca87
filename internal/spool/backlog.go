package spool

import "time"

// Backlog is what waits to be written to a repository.
type Backlog struct {
	// Events wait in the spool. Lost did not fit, and wait to be written as a gap.
	Events, Lost int
	// Oldest is when the first of either happened, and Reason why the last could not be written.
	Oldest time.Time
	Reason string
}

// Sum returns the backlog of some queues.
func Sum(queues []*Queue) (b Backlog, err error) {
	var latest time.Time
	note := func(first, last time.Time, reason func() string) {
		if b.Oldest.IsZero() || first.Before(b.Oldest) {
			b.Oldest = first
		}
		if last.After(latest) {
			latest, b.Reason = last, reason()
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
		if n := len(l.Items); n > 0 {
			note(l.Items[0].Time, l.Items[n-1].Time, l.Items[n-1].Reason)
		}
		if gap := l.Gap(); len(gap.Reasons) > 0 {
			b.Lost += gap.Lost
			note(gap.First, gap.Last, func() string { return gap.Reasons[len(gap.Reasons)-1] })
		}
	}
	return b, nil
}
