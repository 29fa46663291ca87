package verify_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/upkeep"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/testkit/enginetest"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pack"
	"github.com/dsmlog/dsm/pin"
	"github.com/dsmlog/dsm/verdict"
)

// answers returns what the reading commands say, errors included.
func answers(s *store.Store, ids []objects.ID) string {
	var out []any
	for record, err := range s.Log("a", chain.Query{}) {
		out = append(out, record, fmt.Sprint(err))
	}
	for line, err := range s.Reader().Reflog("a") {
		out = append(out, line, fmt.Sprint(err))
	}
	for _, rev := range []string{"a", ids[0].String(), ids[len(ids)-1].String()} {
		record, err := s.Resolve(rev)
		out = append(out, record, fmt.Sprint(err))
	}
	known, err := s.Reader().Keys()
	text, marshalErr := json.Marshal(append(out, known, fmt.Sprint(err)))
	return fmt.Sprint(string(text), marshalErr)
}

func verifyUnderRoot(t *testing.T, r *storetest.Repo) *verdict.Report {
	t.Helper()
	s := r.Open(t)
	defer s.Close()
	report, err := s.Verify(t.Context(), verify.Options{Keys: []keys.Public{r.Root}})
	storetest.Check(t, err)
	return report
}

func TestEveryChangedByteShowsOrChangesNothing(t *testing.T) {
	r := enginetest.SweptRepo(t, 2)
	s := r.Open(t)
	_, err := upkeep.GC(t.Context(), s, nil)
	storetest.Check(t, err)
	storetest.Check(t, r.Append(s, "a", 1))
	before := answers(s, r.Acked["a"])
	storetest.Check(t, s.Close())
	for name, data := range r.FS.Files() {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			damaged := r.On(r.FS.Clone())
			for i := 0; i < len(data); i += testenv.Stride(17) {
				changed := bytes.Clone(data)
				changed[i] ^= 1 << (i % 8)
				storetest.Overwrite(t, damaged.FS, name, changed)
				if problem := judgeChangedByte(t, damaged, name, before); problem != "" {
					t.Fatalf("byte %d: %s", i, problem)
				}
			}
		})
	}
}

func judgeChangedByte(t *testing.T, r *storetest.Repo, name, before string) string {
	if strings.HasSuffix(name, ".pack") {
		report := verifyUnderRoot(t, r)
		findings := slices.Concat(report.Findings, report.Journal.Findings)
		for _, shard := range report.Shards {
			findings = append(findings, shard.Findings...)
		}
		if report.OK() || !slices.ContainsFunc(findings, func(f verdict.Finding) bool { return f.File == name }) {
			return fmt.Sprintf("verify says %s, and does not name the file: %+v", report.Status, findings)
		}
		return ""
	}
	s, err := store.OpenFS(r.FS.ReadOnly(), r.Options)
	if err != nil {
		return "" // no command runs
	}
	defer s.Close()
	report, err := s.Reader().Fsck(t.Context(), verify.Options{})
	storetest.Check(t, err)
	if report.OK() && answers(s, r.Acked["a"]) != before {
		return "fsck passes, and the answers have changed"
	}
	return ""
}

// forge rewrites shard a, with its pin and ref and with right checksums, as
// someone without the key can. With a key, it signs the result under that key.
func forge(t *testing.T, r *storetest.Repo, key *keys.Private, edit func([]*objects.Record) []*objects.Record) {
	s := r.Open(t)
	defer s.Close()
	var records []*objects.Record
	for record, err := range s.Log("a", chain.Query{}) {
		storetest.Check(t, err)
		records = append(records, record)
	}
	stored := r.FS.Files()["packs/a/open.pack"]
	block, err := pack.NewReader(bytes.NewReader(stored), int64(len(stored))).Block(0)
	storetest.Check(t, err)

	records = edit(records)
	last := uint64(len(records) - 1)
	forged := pack.Contents{Count: len(records), Signatures: []pack.Signature{{Last: last, Bytes: block.Signatures[0].Bytes}}}
	var tip objects.ID
	for _, record := range records {
		entry := record.Entry.AppendJSON(nil)
		forged.Lines, tip = fmt.Appendf(forged.Lines, "%s\n%s\n", entry, record.RawBody), objects.Sum(entry)
	}
	if key != nil {
		identity, err := s.Reader().Identity()
		storetest.Check(t, err)
		copy(forged.Signatures[0].Bytes[:], key.Sign(journal.CommitMessage(identity.ID, "a", 0, last, tip)))
	}
	line := pin.Line{Size: last + 1, Tip: tip, Action: pin.Append}
	storetest.Overwrite(t, r.FS, "packs/a/open.pack", forged.Encode(nil, false))
	storetest.Overwrite(t, r.FS, "pins/a", line.Encode(nil))
	storetest.Overwrite(t, r.FS, "refs/a", []byte(tip.String()+"\n"))
}

func rechain(records []*objects.Record) []*objects.Record {
	var previous objects.ID
	for i, record := range records {
		record.Seq, record.Prev, record.BodyID = uint64(i), previous, objects.Sum(record.RawBody)
		previous = objects.Sum(record.Entry.AppendJSON(nil))
	}
	return records
}

func TestForgeryWithRightChecksumsFails(t *testing.T) {
	type records = []*objects.Record
	edits := map[string]func(records) records{
		"reordered": func(r records) records { return records{r[0], r[2], r[1]} },
		"inserted":  func(r records) records { extra := *r[1]; return records{r[0], r[1], &extra, r[2]} },
		"removed":   func(r records) records { return records{r[0], r[2]} },
		"cut":       func(r records) records { return r[:2] },
		"relabeled": func(r records) records { r[2].Type = "other"; return r },
		"unsigned":  func(r records) records { r[2].Key = ""; return r },
		"body": func(r records) records {
			r[1].RawBody = bytes.Replace(r[1].RawBody, []byte(`"n":1`), []byte(`"n":9`), 1)
			return r
		},
	}
	start := enginetest.SweptRepo(t, 3)
	control := start.On(start.FS.Clone())
	forge(t, control, nil, rechain)
	control.MustBeSound(t)
	for name, edit := range edits {
		for how, finish := range map[string]func(records) records{"as is": slices.Clone[records], "rechained": rechain} {
			r := start.On(start.FS.Clone())
			forge(t, r, nil, func(in records) records { return finish(edit(in)) })
			if verifyUnderRoot(t, r).OK() {
				t.Errorf("%s, %s: verify passes", name, how)
			}
			s, failed := r.Open(t), false
			for record, err := range s.Log("a", chain.Query{}) {
				if failed = failed || err != nil; err == nil && !verifyUnderRoot(t, r).Shards[0].Stands(record.Seq) {
					t.Errorf("%s, %s: a reader believes entry %d", name, how, record.Seq)
				}
			}
			if !failed {
				t.Errorf("%s, %s: a reader sees nothing wrong", name, how)
			}
			// The forgery must not gain a signature from the next append.
			if r.Append(s, "a", 1) == nil && verifyUnderRoot(t, r).OK() {
				t.Errorf("%s, %s: verify passes after an append", name, how)
			}
			storetest.Check(t, s.Close())
		}
	}
}

func TestRetiredKeyCountsOnlyToItsCutoff(t *testing.T) {
	r := enginetest.SweptRepo(t, 2)
	s := r.Open(t)
	defer s.Close()
	old, err := s.Signer()
	storetest.Check(t, err)
	extend := func(in []*objects.Record) []*objects.Record { extra := *in[1]; return rechain(append(in, &extra)) }
	control := r.On(r.FS.Clone())
	forge(t, control, old, extend)
	control.MustBeSound(t)

	_, _, err = s.RotateKey(t.Context(), "", "test")
	storetest.Check(t, err)
	forge(t, r, old, extend)
	if report := verifyUnderRoot(t, r); report.OK() || report.Shards[0].Stands(2) {
		t.Errorf("an entry past the cut-off stands: %+v", report.Shards[0])
	}
}

func TestRemovedFilesShow(t *testing.T) {
	start := enginetest.SweptRepo(t, 2)
	for _, names := range [][]string{
		{"pins/a"}, {"packs/a/open.pack"}, {"pins/_journal"}, {"packs/_journal/open.pack"},
		{"pins/a", "refs/a", "packs/a/open.pack", "packs/a"},
	} {
		r := start.On(start.FS.Clone())
		for _, name := range names {
			storetest.Check(t, r.FS.Remove(name))
		}
		if verifyUnderRoot(t, r).OK() {
			t.Errorf("verify passes without %s", names)
		}
	}
}
