package bundle

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os/exec"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/archive"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/upkeep"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/format/checkpoint"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/out/report"
	"github.com/dsmlog/dsm/internal/testkit/enginetest"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/seal"
	"github.com/dsmlog/dsm/verdict"
)

var openSession = report.Options{Session: "open"}

func TestCountsWhatIsWithheld(t *testing.T) {
	r := newRig(t)
	for _, test := range []struct {
		options  report.Options
		withheld uint64
	}{
		{report.Options{}, 0},
		{openSession, 6},
		{report.Options{Since: start.Add(3 * time.Hour)}, 3},
		{report.Options{Until: start.Add(3 * time.Hour).In(time.FixedZone("", 3600))}, 8},
		{report.Options{Session: "closed", Since: start.Add(time.Hour + time.Nanosecond), Until: start.Add(5 * time.Hour)}, 10},
	} {
		v := r.verify(r.bundle(test.options))
		if got := v.Shards[0]; !v.OK() || v.Trust != verdict.TrustPinned || got.Verified != 12 || got.Withheld != test.withheld || got.Erased != 0 {
			t.Errorf("%+v: got %+v, %v", test.options, got, codes(v))
		}
	}
	if data, err := r.write(report.Options{Session: "opne"}); !errors.Is(err, fault.ErrNotFound) || len(data) > 0 {
		t.Errorf("a session that is not there gave %d bytes and %v", len(data), err)
	}
}

func TestNothingWithheldLeaks(t *testing.T) {
	r := newRig(t)
	// Nor may what was cut off, or is in a shard that was not chosen.
	for _, shard := range []string{"log", "other"} {
		must(r.s.Append(shard, store.Event{SessionID: "open", Body: store.Text([]byte("CLOSED-elsewhere"))}))
	}
	must(upkeep.UpdateRef(t.Context(), r.s, "log", "log~1", upkeep.Truncation{Allow: true, Reason: "a mistake"}))
	m := r.bundle(report.Options{Session: "open", Options: verify.Options{Shards: []string{"log"}}})
	decoder := must(zstd.NewReader(nil))
	defer decoder.Close()
	var all []byte
	for name, data := range m {
		if all = append(append(all, name...), data...); strings.HasPrefix(name, "packs/") || strings.HasPrefix(name, "objects/") {
			all = must(decoder.DecodeAll(data, all))
		}
	}
	// An index keeps four bytes of each digest, so none may be there at all.
	for _, secret := range []string{"CLOSED", r.hidden.String()[len("v1:")+2:], ".idx", "quarantine/", "packs/other"} {
		if bytes.Contains(all, []byte(secret)) {
			t.Errorf("the bundle holds %q", secret)
		}
	}
	for _, shown := range []string{"action", "name", "attached", "metadata", "original", "statement"} {
		if !bytes.Contains(all, []byte("OPEN-"+shown)) {
			t.Errorf("the bundle lacks the chosen %s", shown)
		}
	}
	for _, said := range []string{"OPEN-action", "content of 6 entries withheld", "1 shard left out", "Truncation", "4 gaps"} {
		if !bytes.Contains(m[reportFile], []byte(said)) {
			t.Errorf("the report does not say %q", said)
		}
	}
	if v := r.verify(m); !v.OK() || !slices.Equal(v.Bundle.LeftOut, []string{"other"}) || v.Shards[0].Truncations != 1 {
		t.Errorf("got %s, %+v", v.Status, v.Bundle)
	}
}

func TestEveryFileIsBound(t *testing.T) {
	r := newRig(t)
	must(enginetest.Checkpoint(r.s))
	m := r.bundle(openSession)
	refused := func(what string, changed members) {
		v, err := verifyBytes(t, changed.pack(), verify.Options{})
		if err == nil && v.OK() || err != nil && !errors.Is(err, fault.ErrUnsupported) {
			t.Errorf("%s: got %v", what, err)
		}
	}
	for name, data := range m {
		changed := slices.Clone(data)
		changed[len(changed)/2] ^= 1
		refused("changed "+name, m.with(name, changed))
		refused("lengthened "+name, m.with(name, append(slices.Clone(data), '\n')))
		refused("removed "+name, m.with(name, nil))
		if name != listFile {
			refused("changed and relisted "+name, m.with(name, changed).relisted())
		}
	}
	for _, name := range []string{"REPORT.html", "manifest.json", "cache/journal", "packs/log/open.pack", "pins/new", "anchors/note", objects.BlobPath(r.hidden)} {
		refused("added "+name, m.with(name, []byte{}))
		if name != "packs/log/open.pack" {
			refused("added and signed "+name, m.with(name, []byte("x")).signedBy(r.admin))
		}
	}
	mustFail(t, r.verify(m.replace(reportFile, "intact", "superb")), verdict.Tampered, "file_altered")
	mustFail(t, r.verify(m.with(readmeFile, nil)), verdict.Tampered, "file_missing")
	mustFail(t, r.verify(m.replace(manifestFile, `"size": 12`, `"size": 11`).signedBy(r.admin)), verdict.Tampered, "manifest_mismatch")
}

func TestChangedBytes(t *testing.T) {
	r := newRig(t)
	data := must(r.write(openSession))
	random, original := rand.New(rand.NewPCG(1, 1)), unpack(data)
	for range 300 {
		changed := slices.Clone(data)
		at := random.IntN(len(data))
		changed[at] ^= 1 << random.IntN(8)
		f, err := Read("test", bytes.NewReader(changed), int64(len(changed)))
		if err != nil {
			continue
		}
		v, err := f.Verify(t.Context(), verify.Options{})
		// The padding between files is no part of any.
		if (err == nil && v.OK() || f.Check(t.Context()) == nil) && !reflect.DeepEqual(unpack(changed), original) {
			t.Fatalf("a change to byte %d passes", at)
		}
	}
}

func TestOnlyAnAdminMayWithhold(t *testing.T) {
	r := newRig(t)
	writer, former := keys.Generate(), keys.Generate()
	for _, grant := range []store.KeyGrant{{Key: writer.Public(), Agent: "w", Shards: []string{"*"}}, {Key: former.Public(), Agent: "f", Role: journal.Admin}} {
		_, _, err := r.s.AddKey(grant)
		storetest.Check(t, err)
	}
	must(r.s.RevokeKey(t.Context(), "f", "left"))
	m := r.bundle(openSession)
	for _, key := range []*keys.Private{writer, former, keys.Generate()} {
		mustFail(t, r.verify(m.signedBy(key)), verdict.Untrusted, "unauthorized_key")
	}
	if v := r.verify(m.signedBy(r.admin)); !v.OK() {
		t.Errorf("the admin's own copy fails: %v", codes(v))
	}
	mustFail(t, must(verifyBytes(t, m.pack(), verify.Options{Keys: []keys.Public{writer.Public()}})), verdict.Untrusted, "untrusted_key")

	r.s = must(store.OpenFS(r.FS, store.Options{Key: writer}))
	if _, err := r.write(openSession); !errors.Is(err, fault.ErrRefused) {
		t.Errorf("a writer's bundle: %v", err)
	}
}

func dropBody(text string) func([]byte) []byte {
	return func(line []byte) []byte {
		if bytes.Contains(line, []byte(text)) {
			return []byte("null\n")
		}
		return line
	}
}

func TestAChosenBodyCannotBeHidden(t *testing.T) {
	r := newRig(t)
	for _, options := range []report.Options{openSession, {}} {
		mustFail(t, r.verify(r.bundle(options).withLines(dropBody(`"OPEN-4"`)).signedBy(r.admin)), verdict.Tampered, "body_missing")
	}
}

func TestAJoinedTraceIsChosenWithItsSession(t *testing.T) {
	const trace = "4bf92f3577b34da6a3ce929d0e0e4736"
	r := newRig(t)
	early, root := store.Event{SessionID: trace}, store.Event{SessionID: "open"}
	early.Content, root.Content, root.Metadata = []byte(`"EARLY"`), []byte(`"ROOT"`), []byte(`{"trace":"`+trace+`","joins":true}`)
	must(r.s.Append("log", early, root))
	m := r.bundle(openSession)
	if v := r.verify(m); !v.OK() || v.Shards[0].Withheld != 6 {
		t.Errorf("got %+v, %v", v.Shards[0], codes(v))
	}
	mustFail(t, r.verify(m.withLines(dropBody(`"EARLY"`)).signedBy(r.admin)), verdict.Tampered, "body_missing")
}

func TestWithholdingCountsNowhereElse(t *testing.T) {
	r := newRig(t)
	storetest.Check(t, enginetest.Seal(r.s, "log"))
	m := r.bundle(openSession)
	if _, err := store.Open(m.extract(t), store.Options{}); !errors.Is(err, fault.ErrInvalid) {
		t.Errorf("opening an unpacked bundle: %v", err)
	}
	m = m.with("format", r.FS.Files()["format"])
	mustFail(t, must(must(store.Open(m.extract(t), store.Options{})).Verify(t.Context(), verify.Options{})), verdict.Tampered, "body_missing")

	archived := maps.Clone(m)
	maps.DeleteFunc(archived, func(name string, _ []byte) bool { return slices.Contains(kind.Own, name) })
	archived["manifest.json"] = fmt.Appendf(nil, "%s\n", must(r.s.Resolve(journal.Shard)).Content)
	if v := r.verify(archived); !slices.Equal(slices.Compact(codes(v)), []string{"body_missing"}) {
		t.Errorf("as an archive: %v", codes(v))
	}
}

// Blanking a body would hide that it had been altered or removed.
func TestDamageIsNotBundled(t *testing.T) {
	r := newRig(t)
	alter := func(line []byte) []byte { return bytes.Replace(line, []byte(`"CLOSED-3"`), []byte(`"CLOSED-x"`), 1) }
	sound := members(r.FS.Files())
	maps.DeleteFunc(sound, func(name string, _ []byte) bool { return !strings.HasSuffix(name, ".pack") })
	for _, edit := range []func([]byte) []byte{alter, dropBody(`"CLOSED-3"`)} {
		for name, data := range sound.withLines(edit) {
			storetest.Overwrite(t, r.FS, name, data)
		}
		if data, err := r.write(openSession); !errors.Is(err, fault.ErrDamaged) || len(data) > 0 {
			t.Errorf("got %d bytes and %v", len(data), err)
		}
	}
}

func TestAShardsWholeLife(t *testing.T) {
	r, ctx := newRig(t), t.Context()
	for _, shard := range []string{"pruned", "emptied"} {
		r.Fill(t, shard, 2)
	}
	storetest.Check(t, enginetest.Erase(r.s, seal.EraseOptions{Revs: []string{"log@0", "log@1"}, Reason: "asked to"}))
	storetest.Check(t, errors.Join(enginetest.Seal(r.s, "pruned"), archive.Record(r.s, "pruned", "elsewhere"), archive.Prune(r.s, "pruned")))
	storetest.Overwrite(t, r.FS, "packs/emptied/open.pack", []byte("lost"))
	must(upkeep.Reconcile(ctx, r.s, "emptied", upkeep.Truncation{Allow: true, Reason: "disk failed"}))
	anchor, witness := must(enginetest.Checkpoint(r.s)), keys.Generate()
	vkey := checkpoint.WitnessKeyOf("witness.example", witness.Public())
	cosigned := anchor.Checkpoint.With(anchor.Checkpoint.Cosign("witness.example", witness, start))
	storetest.Check(t, anchor.AddCosignature(*must(cosigned.CosignedBy(must(checkpoint.ParseWitnessKey(vkey))))))
	successor, _, err := r.s.RotateKey(ctx, "", "")
	storetest.Check(t, err)

	all := openSession
	all.Shards = []string{"emptied", "log", "pruned"}
	m := r.bundle(all)
	policy := must(checkpoint.ParsePolicy([]byte("witness w " + vkey + "\nquorum w\n")))
	for _, key := range []keys.Public{r.Root, successor} {
		v := must(verifyBytes(t, m.pack(), verify.Options{Keys: []keys.Public{key}, Outside: verify.Believed{Policy: policy}}))
		if !v.OK() {
			t.Fatal(codes(v))
		}
		emptied, log, pruned := v.Shards[0], v.Shards[1], v.Shards[2]
		if emptied.Truncations != 1 || log.Erased != 2 || log.Withheld != 5 || log.Witnessed.Entries != 12 || !pruned.Pruned {
			t.Errorf("got %+v\n%+v\n%+v", emptied, log, pruned)
		}
	}
	if out, err := stockCheck(t, m, successor); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}

func TestAfterAPowerCut(t *testing.T) {
	r := newRig(t)
	r.Fill(t, "late", 1)
	before := r.FS.Files()
	r.Fill(t, "late", 1)
	_, _, err := r.s.AddKey(store.KeyGrant{Agent: "new", Shards: []string{"*"}})
	storetest.Check(t, err)
	for _, name := range []string{"pins/late", "refs/late", "pins/_journal", "refs/_journal"} {
		storetest.Overwrite(t, r.FS, name, before[name])
	}
	want := must(r.s.Resolve(journal.Shard)).ID
	result := must(Write(t.Context(), new(bytes.Buffer), r.s, report.Options{}))
	if v := result.Verdict; len(result.Unpinned) > 0 || v.Shards[0].Total != 2 || v.Journal.Tip != want {
		t.Errorf("got %v, %+v, %+v", result.Unpinned, v.Shards[0], v.Journal)
	}
}

// Each verification reports progress, so a writer gets in at every stage.
func TestBesideAWriter(t *testing.T) {
	r := newRig(t)
	other, interruptions := r.Open(t), 0
	defer other.Close()
	var options report.Options
	options.Progress = func(done, total uint64) {
		if done == total && interruptions < 2 {
			interruptions++
			storetest.Check(t, r.Append(other, "log", 3))
			must(enginetest.Checkpoint(other))
			must(upkeep.GC(context.Background(), other, nil))
		}
	}
	if v := r.verify(r.bundle(options)); !v.OK() || v.Shards[0].Verified < 12 || interruptions != 2 {
		t.Errorf("got %v, %+v after %d interruptions", codes(v), v.Shards[0], interruptions)
	}
}

// stockCheck runs the commands that a bundle's own text gives.
func stockCheck(t *testing.T, m members, key keys.Public) (string, error) {
	t.Helper()
	path := ""
	for _, tool := range []string{"openssl", "sha256sum", "basenc", "zstd", "awk", "jq"} {
		path += strings.TrimSuffix(testenv.Tool(t, tool), tool) + ":"
	}
	text := string(m[readmeFile])
	shell := exec.Command("sh", "-c", `PATH="$1$PATH"`+text[strings.Index(text, "\n  (\n"):strings.Index(text, "\n  )\n")]+"\n)", "sh", path)
	shell.Dir, shell.Env = m.extract(t), append(shell.Environ(), "KEY="+key.String())
	out, err := shell.CombinedOutput()
	if passed := strings.HasSuffix(string(out), "all checks passed\n"); passed != (err == nil) {
		t.Fatalf("its last line and its exit code (%v) disagree:\n%s", err, out)
	}
	return string(out), err
}

func TestCheckWithStockTools(t *testing.T) {
	r := newRig(t)
	must(r.s.Append("log", store.Event{SessionID: "open", Body: store.Text([]byte(`café \n 100% "\u2028"`))}))
	m := r.bundle(openSession)
	if out, err := stockCheck(t, m, r.Root); err != nil || !strings.Contains(out, "log: 13 entries, 6 without a body") {
		t.Fatalf("%v\n%s", err, out)
	}
	edit := func(old, replacement string) members {
		return m.withLines(func(line []byte) []byte { return bytes.Replace(line, []byte(old), []byte(replacement), 1) }).signedBy(r.admin)
	}
	for what, changed := range map[string]members{
		"another signer":      m.signedBy(keys.Generate()),
		"a changed report":    m.replace(reportFile, "intact", "superb"),
		"a changed list":      m.replace(reportFile, "intact", "superb").relisted(),
		"an added file":       m.with("packs/extra", []byte("x")),
		"a missing file":      m.with(reportFile, nil),
		"a signed body edit":  edit(`"OPEN-4"`, `"OPEN-x"`),
		"a signed entry edit": edit(`T03:00`, `T03:01`),
		"a signed tip edit":   edit(`"type":"event"`, `"type":"other"`),
	} {
		if out, err := stockCheck(t, changed, r.Root); err == nil {
			t.Errorf("%s passes:\n%s", what, out)
		}
	}
}

func FuzzOwnFiles(f *testing.F) {
	f.Add(list{"a": objects.Sum(nil), "b/c": objects.Sum([]byte("c"))}.encode())
	f.Add(fmt.Appendf(nil, `{"signer":"%s","shards":{"_journal":{"size":1},"log":null}}`, keys.FromSeed([32]byte{}).Public()))
	f.Fuzz(func(t *testing.T, text []byte) {
		if l, err := parseList(text); err == nil && bytes.Count(text, []byte("\n")) != len(l) {
			t.Error("sha256sum would read other lines")
		}
		if m, err := parseManifest(text); err == nil && (len(m.names()) == 0 || strings.Contains(strings.Join(m.names(), ""), "/")) {
			t.Errorf("the shards are %q", m.names())
		}
	})
}
