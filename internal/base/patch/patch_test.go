package patch

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
)

func edited(random *rand.Rand, lines []string, places int) []string {
	lines = slices.Clone(lines)
	for range places {
		at := random.IntN(len(lines) + 1)
		var added []string
		for range random.IntN(4) {
			added = append(added, fmt.Sprintln(random.IntN(12)))
		}
		lines = slices.Replace(lines, at, min(len(lines), at+random.IntN(3)), added...)
	}
	text := strings.Join(lines, "")
	if random.IntN(4) == 0 {
		text = strings.TrimSuffix(text, "\n")
	}
	return Lines(text)
}

func applied(t *testing.T, lines []string, hunks []Hunk) []string {
	t.Helper()
	lines = slices.Clone(lines)
	for _, h := range hunks {
		old := h.Side(Added)
		if !slices.Equal(lines[h.New:h.New+len(old)], old) {
			t.Fatalf("%v does not fit %q", h, lines)
		}
		lines = slices.Replace(lines, h.New, h.New+len(old), h.Side(Removed)...)
	}
	return lines
}

func TestDiffsApplyParseAndAddUp(t *testing.T) {
	for seed := range uint64(400) {
		random := rand.New(rand.NewPCG(seed, 1))
		first := edited(random, nil, random.IntN(1<<(seed%11)))
		now, sum := first, new(Sum)
		for range 6 {
			next := edited(random, now, 1+random.IntN(1<<(seed%8)))
			hunks := Hunks(now, next, Edits(now, next))
			parsed, ok := Parse(Unified("f", "f", hunks))
			if !ok || !reflect.DeepEqual(parsed, hunks) || !slices.Equal(applied(t, now, hunks), next) {
				t.Fatalf("seed %d: the diff of %q and %q is %v, and reads back as %v", seed, now, next, hunks, parsed)
			}
			if now = next; !sum.Add(hunks) || !slices.Equal(applied(t, first, sum.Hunks()), now) {
				t.Fatalf("seed %d: the sum is %v", seed, sum.Hunks())
			}
		}
	}
}

func TestManyScatteredEditsLeaveTheRestAlone(t *testing.T) {
	var before, after []string
	for i := range 5000 {
		before = append(before, fmt.Sprintln("line", i), "}\n")
		if after = append(after, before[2*i:]...); i%5 == 0 {
			after = append(after, fmt.Sprintln("new", i), "}\n")
		}
	}
	edits := Edits(before, after)
	if added, removed := Count(Hunks(before, after, edits)); added != 2000 || removed != 0 || len(edits) != 1000 {
		t.Errorf("%d edits add %d lines and remove %d", len(edits), added, removed)
	}
}

func TestBrokenDiffsAreRefused(t *testing.T) {
	for _, diff := range []string{
		"[REDACTED]", "@@ -1 +1 @@\n-a\n", "@@ -1 +1 @@\n-a\n+b\n+c\n", "@@ -0 +1 @@\n-a\n+b\n", "@@ -99999999999 +1 @@\n-a\n+b\n",
		"@@ -5 +5 @@\n-a\n+b\n@@ -1 +1 @@\n-a\n+b\n", "@@ -1 +1 @@\n\\ No newline\n", "@@\n-a\n", "@@ -1,-1 +1 @@\n+a\n",
	} {
		if hunks, ok := Parse(diff); ok {
			t.Errorf("%q reads as %v", diff, hunks)
		}
	}
}
