package audit

import (
	"bytes"
	"encoding/json"
	"errors"
	"reflect"
	"testing"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/govern/rule"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/keys"
)

func TestEveryChangeToASavedReportShows(t *testing.T) {
	key, saved := keys.Generate(), new(bytes.Buffer)
	report := &Report{Status: ViolationsFound, Policy: &Policy{Rules: rule.Checks{AllowedActions: []string{}}}, Shards: []*Shard{{ID: "work", Count: 1}}}
	storetest.Check(t, report.Sign(saved, key))
	read := func(text []byte) *Report {
		signed, err := ParseSigned(text)
		if err != nil {
			return nil
		}
		check, err := signed.Verify([]keys.Public{key.Public()})
		storetest.Check(t, err)
		return check.Report
	}
	compact := new(bytes.Buffer)
	storetest.Check(t, json.Compact(compact, saved.Bytes()))
	if got := read(compact.Bytes()); !reflect.DeepEqual(got, report) {
		t.Fatalf("reformatted, it reads as %+v", got)
	}
	for i := range compact.Len() {
		changed := bytes.Clone(compact.Bytes())
		if changed[i] ^= 1; read(changed) != nil {
			t.Fatalf("a change at byte %d passes: %s", i, changed)
		}
	}
}

func FuzzParsePolicy(f *testing.F) {
	for _, seed := range []string{`{"allowed_actions":["a"]}`, `{"engine":"opa","rules":{"max_actions":-1}}`, `{"engine":"inkog","rules":{"limits":[]}}`, `{"engine":5}`,
		`{"rules":[{"effect":"ask","command":["a -b"],"args":{"n":{"above":1},"p":"*"}},] /* c */}`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		p, err := ParsePolicy(text)
		if err != nil {
			if !errors.Is(err, fault.ErrInvalid) {
				t.Fatalf("not a usage error: %v", err)
			}
			return
		}
		plain, _ := json.Marshal(p.Rules)
		if again, err := ParsePolicy(plain); err != nil || !reflect.DeepEqual(again.Rules, p.Rules) {
			t.Fatalf("%s reads back as %+v, %v", plain, again, err)
		}
	})
}
