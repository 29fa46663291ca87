package daryl

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
	"github.com/dsmlog/dsm/verdict"
)

type conformanceCase struct {
	Dir, Shard, Right string
	Daryl             struct {
		Status      verdict.Status
		Total       uint64 `json:"total_entries"`
		Verified    uint64
		Tampered    uint64
		ChainBreaks uint64            `json:"chain_breaks"`
		PinStatus   verdict.PinStatus `json:"pin_status"`
	}
}

func eachCase(t *testing.T, run func(*testing.T, conformanceCase, *Dir)) {
	data, err := os.ReadFile(testenv.Conformance(t, "daryl", "cases.json"))
	storetest.Check(t, err)
	var cases []conformanceCase
	if err := json.Unmarshal(data, &cases); err != nil || len(cases) == 0 {
		t.Fatalf("%d cases, %v", len(cases), err)
	}
	for _, c := range cases {
		t.Run(c.Dir+"/"+c.Shard, func(t *testing.T) {
			d, err := Open(testenv.Conformance(t, "daryl", c.Dir))
			storetest.Check(t, err)
			run(t, c, d)
		})
	}
}

func TestConformance(t *testing.T) {
	eachCase(t, func(t *testing.T, c conformanceCase, d *Dir) {
		report := mustVerify(t, d, c.Shard)
		got := "fail"
		if report.Status == verdict.OK || report.Status == verdict.Unpinned {
			got = strings.ToLower(string(report.Status))
		}
		if got != c.Right {
			t.Fatalf("got %s, want %s", outline(report), c.Right)
		}
		// Where Daryl is right, and read every line, a script sees the same figures.
		s, want := report.Shards[0], c.Daryl
		if (want.Status == verdict.OK) != (c.Right == "ok") || want.Total != s.Total || s.Total == 0 || c.Dir == "tampered/head-deleted" {
			return
		}
		if s.Status != want.Status || s.Verified != want.Verified || s.Tampered != want.Tampered || s.ChainBreaks != want.ChainBreaks {
			t.Errorf("got %+v, but Daryl gives %+v", s, want)
		}
		if c.Right == "ok" && s.PinStatus != want.PinStatus {
			t.Errorf("pin is %s, want %s", s.PinStatus, want.PinStatus)
		}
	})
}
