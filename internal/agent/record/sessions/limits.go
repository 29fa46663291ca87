package sessions

import (
	"encoding/json"
	"fmt"
	"math"
	"time"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

const day = 24 * time.Hour

// Limits bound a session's actions. Zero means no limit.
type Limits struct {
	ActionsPerDay int
	Cooldown      time.Duration
}

// startContent is the content of a session_start.
type startContent struct {
	Limits struct {
		ActionsPerDay int     `json:"actions_per_day,omitempty"`
		Cooldown      float64 `json:"cooldown_seconds,omitempty"`
	} `json:"limits,omitzero"`
}

func (l Limits) content() (json.RawMessage, error) {
	if l.ActionsPerDay < 0 || l.Cooldown < 0 {
		return nil, fault.Invalid("a session's limits cannot be negative")
	}
	var c startContent
	c.Limits.ActionsPerDay, c.Limits.Cooldown = l.ActionsPerDay, l.Cooldown.Seconds()
	return json.Marshal(c)
}

func parseLimits(content []byte) Limits {
	var c startContent
	if json.Unmarshal(content, &c) != nil {
		return Limits{}
	}
	const longest = 1 << 62
	cooldown := min(max(math.Round(c.Limits.Cooldown*float64(time.Second)), 0), longest)
	return Limits{max(c.Limits.ActionsPerDay, 0), time.Duration(cooldown)}
}

// usage is how much of its limits a session has used. The clock may have stepped
// either way between two intents.
type usage struct {
	Limits
	// last is the time of the intent that was admitted last.
	last time.Time
	// setBack is the earliest refusal since then that is dated before it. The
	// cool-down runs from there until the clock has caught up.
	setBack time.Time
	// days counts the admitted intents by their day, in Unix time.
	days map[int64]int
}

func (u *usage) add(at time.Time, admitted bool) {
	switch {
	case admitted:
		if u.days == nil {
			u.days = map[int64]int{}
		}
		u.last, u.setBack = at, time.Time{}
		u.days[at.Truncate(day).Unix()]++
	case at.Before(u.last) && (u.setBack.IsZero() || at.Before(u.setBack)):
		u.setBack = at
	}
}

// coolingSince returns when the cool-down began, which is never after now.
func (u *usage) coolingSince(now time.Time) time.Time {
	switch {
	case !now.Before(u.last):
		return u.last
	case u.setBack.IsZero() || now.Before(u.setBack):
		return now
	}
	return u.setBack
}

// horizon returns the time before which no intent matters at now, unless one is dated after now.
func (l Limits) horizon(now time.Time) time.Time {
	if cooled := now.Add(-l.Cooldown); l.ActionsPerDay == 0 || cooled.Before(now.Truncate(day)) {
		return cooled
	}
	return now.Truncate(day)
}

// breach is the result of an action that a limit refused.
type breach struct {
	Limit   string    `json:"limit"`
	RetryAt time.Time `json:"retry_at"`

	reason string
	wait   time.Duration
}

// denial returns the result that shares the refused intent's commit, so that no
// crash or reader finds an orphan of an action that never ran.
func (b *breach) denial(intent *store.Event) ([]store.Event, error) {
	value, err := json.Marshal(b)
	return []store.Event{{
		Type: shape.TypeResult, SessionID: intent.SessionID, Source: intent.Source, Time: intent.Time,
		Links: make([]objects.ID, 1), LinksBack: []int{1},
		Body: objects.Body{Content: shape.Result{Outcome: shape.Denied, Value: value}.Content()},
	}}, err
}

// check returns the limit that forbids an action at now, or nil. Of two it
// returns the one that lasts longer.
func (u *usage) check(now time.Time) (b *breach) {
	if cooled := u.coolingSince(now).Add(u.Cooldown); u.Cooldown > 0 && now.Before(cooled) {
		b = &breach{Limit: "cooldown", RetryAt: cooled, reason: fmt.Sprintf("must wait %s between actions", u.Cooldown)}
	}
	today := now.Truncate(day)
	midnight := today.Add(day)
	if u.ActionsPerDay > 0 && u.days[today.Unix()] >= u.ActionsPerDay && (b == nil || b.RetryAt.Before(midnight)) {
		b = &breach{Limit: "actions_per_day", RetryAt: midnight, reason: fmt.Sprintf("has reached its limit of actions for the day, %d", u.ActionsPerDay)}
	}
	if b != nil {
		b.wait = (b.RetryAt.Sub(now) + time.Second - 1).Truncate(time.Second)
	}
	return b
}
