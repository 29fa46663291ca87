package journal

import (
	"errors"
	"reflect"
	"testing"

	"github.com/dsmlog/dsm/internal/base/fault"
)

func TestEveryRemovalMeetsTheHoldsAndTheLeastAge(t *testing.T) {
	aged := func(age Seconds, override bool) *Clearance { return &Clearance{&age, override} }
	onShard, onSession := &Hold{Name: "h", Shard: "w-*", Reason: "r"}, &Hold{Name: "h", Sessions: []string{"s"}, Reason: "r"}
	rule := &Retention{Shard: "w-*", Min: 100}
	for name, c := range map[string]struct {
		before        []Record
		cleared       *Clearance
		erase, others bool
	}{
		"nothing in force":       {nil, nil, true, true},
		"a held shard":           {[]Record{onShard}, aged(999, false), false, false},
		"a hold and an override": {[]Record{onShard}, aged(999, true), false, false},
		"another shard held":     {[]Record{&Hold{Name: "h", Shard: "x", Reason: "r"}}, nil, true, true},
		"a released hold":        {[]Record{onShard, &Release{"h", "r"}}, nil, true, true},
		"a session, unchecked":   {[]Record{onSession}, nil, false, false},
		"a session, checked":     {[]Record{onSession}, new(Clearance), true, true},
		"an age, unchecked":      {[]Record{rule}, nil, false, false},
		"too young":              {[]Record{rule}, aged(99, false), false, false},
		"old enough":             {[]Record{rule}, aged(100, false), true, true},
		"an override":            {[]Record{rule}, aged(0, true), true, false},
		"the longer of two":      {[]Record{rule, &Retention{Shard: "w-1", Min: 5}}, aged(99, false), false, false},
		"an ended rule":          {[]Record{rule, &Retention{Shard: "w-*"}}, nil, true, true},
	} {
		for removal, allowed := range map[Record]bool{
			&Erasure{Shard: "w-1", Mark: markAt(1), Reason: "r", Cleared: c.cleared}: c.erase,
			&Truncation{Shard: "w-1", Reason: "r", Cleared: c.cleared}:               c.others,
			&Prune{"w-1", c.cleared}: c.others,
		} {
			s := sampleState(t)
			mustApply(t, s, admin, &Seal{Shard: "w-1", Mark: markAt(1), First: markAt(1).Tip, Root: markAt(1).Tip}, &Archive{"w-1", "a.tar"})
			mustApply(t, s, admin, c.before...)
			snapshot, _ := s.Snapshot()
			for _, state := range []*State{s.Clone(), ParseSnapshot(snapshot), s} {
				if err := applyRecord(state, admin, removal); (err == nil) != allowed || err != nil && !errors.Is(err, fault.ErrRefused) {
					t.Errorf("%s: %s: %v", name, removal.Type(), err)
				}
			}
		}
	}
}

func TestOnlyAnAdminHoldsAndAJournaledErasureFinishes(t *testing.T) {
	s := sampleState(t)
	mustApply(t, s, admin, &Erasure{Shard: "w-1", Mark: markAt(1), Reason: "r"}, &Hold{Name: "h", Shard: "*", Reason: "r"})
	mustApply(t, s, writer, &Done{"w-1", s.Shard("w-1").Pending.Seq})
	for _, r := range []Record{&Hold{Name: "other", Shard: "w-1", Reason: "r"}, &Release{"h", "r"}, &Retention{Shard: "w-1", Min: 1}} {
		if err := applyRecord(s.Clone(), writer, r); !errors.Is(err, fault.ErrRefused) {
			t.Errorf("a writer's %s: %v", r.Type(), err)
		}
		mustApply(t, s.Clone(), admin, r)
	}
	if len(s.Holds) != 1 || s.Holds[0].Name != "h" {
		t.Errorf("a clone changed the holds: %v", s.Holds)
	}
}

func TestALeastAgeBeatsAGreatest(t *testing.T) {
	s := sampleState(t)
	mustApply(t, s, admin, &Retention{Shard: "*", Max: 10}, &Retention{Shard: "w-*", Min: 50, Max: 90})
	got := []Retention{s.RetentionOf("w-1"), s.RetentionOf("x"), s.RetentionOf("_rules")}
	if want := []Retention{{"w-1", 50, 50}, {"x", 0, 10}, {"_rules", 0, 0}}; !reflect.DeepEqual(got, want) {
		t.Errorf("got %v", got)
	}
}
