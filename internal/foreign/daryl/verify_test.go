package daryl

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

func TestVerdicts(t *testing.T) {
	five, forged := notes(5), (&trail{id: "notes"}).fill("forged", 6)
	text, pin, l := five.text(), five.pin(5), five.lines
	pinned := func(parts ...string) tree { return tree{segment: strings.Join(parts, ""), pinFile: pin} }
	second := func(old, replacement string) tree {
		return pinned(l[0], strings.Replace(l[1], old, replacement, 1), l[2], l[3], l[4])
	}
	with := func(files tree, name, text string) tree {
		files[name] = text
		return files
	}
	twin := (&trail{id: "shard_notes"}).fill("twin", 2)
	suffixed := (&trail{id: "notes.jsonl"}).fill("x", 1)
	seal := strings.ReplaceAll(pin, "\n", "") + "\n"
	const monolith = "shards/notes.jsonl"

	for _, c := range []struct {
		name  string
		files tree
		want  string
	}{
		{"clean", pinned(text), "OK"},
		{"edited content", second("note 1", "note 9"), "TAMPERED hash_mismatch:2"},
		{"upper-case hash", second(five.hashes[1][3:], strings.ToUpper(five.hashes[1][3:])), "TAMPERED hash_mismatch:2 chain_break:3"},
		{"missing key", second(`"metadata":{},`, ""), "TAMPERED malformed_line:2"},
		{"cut tail", pinned(l[:4]...), "TAMPERED tip_mismatch"},
		{"cut inside the pinned line", pinned(text[:len(text)-20]), "TAMPERED tip_mismatch torn_tail:5"},
		{"cut middle", pinned(l[0], l[2], l[3], l[4]), "CHAIN_BROKEN chain_break:2 tip_mismatch"},
		{"pin of another shard", tree{segment: text, pinFile: strings.Replace(pin, "notes", "other", 1)}, "TAMPERED pin_unreadable"},
		{"pin count raised", tree{segment: text, pinFile: strings.Replace(pin, ": 5", ": 6", 1)}, "TAMPERED tip_mismatch"},
		{"text after the last newline", pinned(text, "approved"), "TAMPERED malformed_line:6 ahead_of_pin"},
		{"half a line ends an older segment", with(pinned(l[0], l[1][:40]), "shards/notes/notes_0002.jsonl", strings.Join(l[1:], "")), "TAMPERED malformed_line:2"},
		{"too deep", second(`"note 1"`, strings.Repeat("[", 1001)), "UNSUPPORTED past_limit:2"},

		// Daryl's own verify passes these.
		{"edited shard", second(`"notes"`, `"other"`), "TAMPERED wrong_shard:2"},
		{"edited version", second("v2.0", "v9"), "OK unusual_version:2"},
		{"edited intent id", with(notes(1).intent("a").tree(), segment, strings.Replace(notes(1).intent("a").text(), `"id":"a"`, `"id":"b"`, 1)), "TAMPERED intent_id_mismatch:2"},
		{"added key", second(`{"content"`, `{"approved":true,"content"`), "TAMPERED unknown_key:2"},
		{"false metadata", second(`"metadata":{}`, `"metadata":false`), "TAMPERED bad_metadata:2"},
		{"digits past the microseconds", second(".250000", ".250000999"), "TAMPERED malformed_line:2"},
		{"repeated key", second(`{"content"`, `{"content":"lie","content"`), "TAMPERED malformed_line:2"},
		{"inserted text", pinned(l[0], "hello\n", l[1], l[2], l[3], l[4]), "TAMPERED malformed_line:2"},
		{"inserted entry with no time", pinned(l[0], strings.Replace(l[1], noon, "", 1), l[1], l[2], l[3], l[4]), "TAMPERED malformed_line:2"},
		{"head cut, count lowered", tree{segment: strings.Join(l[2:], ""), pinFile: strings.Replace(pin, ": 5", ": 3", 1)}, "CHAIN_BROKEN chain_break:1"},
		{"head and pin deleted", tree{segment: strings.Join(l[2:], "")}, "CHAIN_BROKEN chain_break:1 pin_missing"},
		{"pin deleted", tree{segment: text}, "UNPINNED pin_missing"},
		{"pin garbled", tree{segment: text, pinFile: "{"}, "TAMPERED pin_unreadable"},
		{"pin emptied", tree{segment: text, pinFile: "{}"}, "TAMPERED pin_unreadable"},
		{"longer forged chain", pinned(forged.text()), "TAMPERED tip_mismatch"},
		{"folder deleted", tree{pinFile: pin}, "TAMPERED tip_mismatch"},
		{"nothing there", tree{"shards/readme": ""}, "UNPINNED nothing_to_verify"},
		{"edited unpinned monolith", tree{monolith: strings.Replace(text, "note 1", "x", 1)}, "TAMPERED hash_mismatch:2 pin_missing"},
		{"sealed, cut and pinned again", with(notes(4).tree(), sealRegistry, seal), "TAMPERED seal_mismatch"},
		{"sealed and deleted", tree{sealRegistry: seal}, "TAMPERED shard_missing"},
		{"sealed and extended", with(notes(6).tree(), sealRegistry, seal), "OK past_seal"},

		// Daryl's own verify crashes on these.
		{"not an object", pinned(l[0], "[1]\n", l[1], l[2], l[3], l[4]), "TAMPERED malformed_line:2"},
		{"invalid UTF-8", second("note", "\xffote"), "TAMPERED malformed_line:2"},

		// Daryl's own verify fails these, though they are honest.
		{"monolith", tree{monolith: text, pinFile: pin, "shards/notes/segment_meta.json": "{}"}, "OK"},
		{"monolith, then segments", with(pinned(l[3:]...), monolith, strings.Join(l[:3], "")), "OK"},
		{"integer keys", notes(1).add("a", `""`, `{"n":{"2":"a","10":"b"},"s":{"10":"a","2":"b"}}`).tree(), "OK"},
		{"two ids in one folder", with(pinned(l[0], twin.lines[0], l[1], l[2], twin.lines[1], l[3], l[4]),
			"integrity/shard_notes"+pinSuffix, twin.pin(2)), "OK shared_folder shared_folder"},

		{"ahead of the pin", pinned(notes(7).text()), "OK ahead_of_pin"},
		{"pin with no count", tree{segment: text, pinFile: fmt.Sprintf(`{"last_hash":%q}`, five.hashes[4])}, "OK"},
		{"appended to under a pin with no count", tree{segment: text, pinFile: strings.Replace(pin, ": 5", ": 1", 1)}, "OK pin_count_low"},
		{"repinned after a refusal", with(pinned(text), "integrity/notes_divergence.20260301T100000123456Z.json", "{}"), "OK divergence_reported"},
		{"torn tail", pinned(text, l[0][:50]), "OK torn_tail:6"},
		{"unwritten blocks", pinned(text, l[0][:50], "\x00\x00"), "OK torn_tail:6"},
		{"stale monolith", with(pinned(text), monolith, l[0]), "OK shadowed_file"},
		{"accepted truncation", with(pinned(text), "integrity/notes_last_hash.quarantine.20260301T100000123456Z.json", "{}"), "OK truncation_accepted"},
		{"id with a slash", (&trail{id: "team/notes"}).fill("x", 2).tree(), "OK"},
		{"unpinned id with a prefix", tree{segment: twin.text()}, "UNPINNED pin_missing"},
		{"copied by macOS", with(pinned(text), "shards/notes/._notes_0001.jsonl", "\x00\x05\x16\x07\n"), "OK"},
		{"entries under a name of macOS's", with(pinned(text), "shards/notes/._x.jsonl", "\x00\x05\x16\x07\n"+forged.lines[0]), "TAMPERED malformed_line:1 ahead_of_pin"},
		{"id that starts like one", tree{"shards/._h/._h_0001.jsonl": (&trail{id: "._h"}).fill("x", 1).text()}, "UNPINNED pin_missing"},
		{"id that ends like a file", with(with(pinned(text), "shards/notes.jsonl/x_0001.jsonl", suffixed.text()), "integrity/notes.jsonl"+pinSuffix, suffixed.pin(1)), "OK"},
		{"re-saved", tree{segment: "\ufeff\r\n" + strings.TrimSpace(strings.ReplaceAll(text, "\n", " \r\n\r\n")), pinFile: "\ufeff" + pin + "\r\n"}, "OK"},
		{"CR line ends", pinned(strings.ReplaceAll(text, "\n", "\r")), "OK"},
		{"CR inside an entry, which hides it from Daryl", second(`,"hash"`, ",\r\"hash\""), "TAMPERED malformed_line:2 malformed_line:2"},
		{"line longer than a batch", notes(2).fill(strings.Repeat("x", 3*batchSize), 2).fill("y", 1).tree(), "OK"},
	} {
		if got := outline(mustVerify(t, c.files.dir())); got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}

func TestEveryCutOfAnUnpinnedLineIsATornTail(t *testing.T) {
	tr := notes(1)
	files := tr.tree()
	line := tr.add("é", `[true,false,null,-1.5e-07,"\u00e9\ud83c\udf31\n"]`, "{}").lines[1]
	line = strings.Replace(line, `"é"`, `"é🌱"`, 1)
	for cut := 1; cut < len(line)-1; cut++ {
		files[segment] = tr.lines[0] + line[:cut]
		if got := outline(mustVerify(t, files.dir())); got != "OK torn_tail:2" {
			t.Errorf("%q gave %s", line[:cut], got)
		}
	}
}

func TestVerifyOptions(t *testing.T) {
	d := notes(2).tree().dir()
	if got := outline(mustVerify(t, d, "notes", "typo")); got != "TAMPERED shard_not_found" {
		t.Errorf("an unknown shard gave %q", got)
	}
	report, err := d.Verify(t.Context(), verify.Options{Keys: []keys.Public{{1}}})
	if err != nil || outline(report) != "UNTRUSTED unsigned" {
		t.Errorf("a key gave %v, %v", report, err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := d.Verify(ctx, verify.Options{}); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled context gave %v", err)
	}
}

func TestPlaceIsNamedAcrossBatchesAndSegments(t *testing.T) {
	long := notes(3000)
	long.lines[2900] = strings.Replace(long.lines[2900], "note 2900", "edited", 1)
	report := mustVerify(t, tree{
		"shards/notes/notes_9999.jsonl":  strings.Join(long.lines[:1000], ""),
		"shards/notes/notes_10000.jsonl": strings.Join(long.lines[1000:], "\n"),
		pinFile:                          long.pin(3000),
	}.dir())
	s := report.Shards[0]
	f := s.Findings[0]
	if got := fmt.Sprintln(f.File, f.Line, *f.Seq, s.Total, s.Verified, s.Tampered, s.Standing); got !=
		"shards/notes/notes_10000.jsonl 3801 2900 3000 2999 1 [{0 2899} {2901 2999}]\n" {
		t.Error(got)
	}
}

func TestRewrittenEntriesDoNotStand(t *testing.T) {
	honest, forged := notes(5), notes(2).fill("forged", 1)
	files := tree{segment: forged.text() + honest.lines[3] + honest.lines[4], pinFile: honest.pin(5)}
	if s := mustVerify(t, files.dir()).Shards[0]; s.Stands(2) || !s.Stands(4) {
		t.Errorf("with a rehashed entry, %v stand", s.Standing)
	}
	files[segment] = forged.fill("forged", 2).text()
	if s := mustVerify(t, files.dir()).Shards[0]; len(s.Standing) > 0 {
		t.Errorf("with a rehashed tail, %v stand", s.Standing)
	}
}

func TestLinePastTheLimit(t *testing.T) {
	files := notes(2).tree()
	files[segment] += strings.Repeat("x", maxLine+1)
	if got := outline(mustVerify(t, files.dir())); got != "UNSUPPORTED past_limit:3" {
		t.Error(got)
	}
}

// FuzzVerify requires that whatever passes under a pin holds the pinned entries.
func FuzzVerify(f *testing.F) {
	honest := notes(1).intent("a").result("a", true).memory("m", "fact", "x").add("v", `{"\u00e9":[1e-07,2.0]}`, `{"2":0,"10":1}`)
	f.Add(honest.text())
	f.Add(honest.text() + honest.lines[0][:30])
	read := func(t *testing.T, text string) (values []string, status verdict.Status) {
		files := maps.Clone(honest.tree())
		files[segment] = text
		report, err := files.dir().Verify(t.Context(), verify.Options{Visit: func(r *objects.Record) error {
			if _, err := r.AppendSalted(nil); err != nil && r.Original == strings.ToValidUTF8(r.Original, "") {
				t.Errorf("%s maps to a body that cannot be stored: %v", r.Original, err)
			}
			values = append(values, fmt.Sprintf("%s %s %s %s %s %v", r.ID, r.Type, r.SessionID, r.Source, r.Content, r.Time))
			return nil
		}})
		storetest.Check(t, err)
		return values, report.Status
	}
	f.Fuzz(func(t *testing.T, text string) {
		want, _ := read(t, honest.text())
		if got, status := read(t, text); status == verdict.OK && !slices.Equal(got[:len(want)], want) {
			t.Errorf("passed as\n%q\nbut was\n%q", got, want)
		}
	})
}
