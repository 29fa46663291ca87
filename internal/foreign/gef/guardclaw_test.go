package gef

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
	"github.com/dsmlog/dsm/keys"
)

const writeLedger = `
import pathlib, guardclaw
key = guardclaw.Ed25519KeyManager.generate()
key.save(pathlib.Path("key.pem"))
ledger = guardclaw.GEFLedger(key, "agent", ledger_path="theirs")
ledger.emit("intent", {"\ue000": "\u00e9\u2028\x7f\x1f", "\U0001f600": [1.0, -0.0, 1e-7, 1e16, 1e21, 2**53 + 1, None]})
if hasattr(ledger, "session_id"):
    from guardclaw.core.encryption import EncryptionManager
    ledger.emit("result", {"score": float("nan")})
    ledger.emit("result", {"a": 1}, key_id="k", encrypt=True, encryption_manager=EncryptionManager.generate())
`

func TestRealGuardClaw(t *testing.T) {
	for release, dialect := range map[string]Dialect{"0.7.1": Spec, "0.8.2": Release08} {
		t.Run(release, func(t *testing.T) {
			t.Parallel()
			dir, s := t.TempDir(), storetest.OnDisk(t)
			run := func(program string, args ...string) {
				t.Helper()
				cmd := exec.Command(testenv.Tool(t, "guardclaw-"+release+"/bin/"+program), args...)
				cmd.Dir = dir
				if out, err := cmd.CombinedOutput(); err != nil {
					t.Fatalf("%s: %v\n%s", cmd, err, out)
				}
			}
			run("python", "-c", writeLedger)
			key := must(keys.ParsePEM(must(os.ReadFile(filepath.Join(dir, "key.pem")))))
			trusted := Options{Keys: []keys.Public{key.Public()}}
			source := must(Import(t.Context(), s, filepath.Join(dir, "theirs"), "theirs", trusted)).Source
			theirs := string(must(os.ReadFile(source.Ledger)))
			if source.Dialect != dialect || restored(t, s, "theirs") != theirs {
				t.Errorf("dialect %s, or the ledger came back changed", source.Dialect)
			}
			if verifyText(t, strings.Replace(theirs, "1e-07", "1e-08", 1), trusted).Valid {
				t.Error("an edit passes")
			}

			for _, content := range []string{
				`{"😀":[1.0,-0,1e-7,1E21,0.1],"\ue000":"é"}`, "text", "\xff", `1234567890123456789`, `0.12345678901234567890`,
				`{"a":1,"a":2}`, `"\ud800"`, `1e400`, strings.Repeat("[", 999) + strings.Repeat("]", 999),
			} {
				must(s.Append("ours", store.Event{Type: "genesis", Body: store.Text([]byte(content))}))
			}
			var out strings.Builder
			signed := must(sign(t.Context(), s, "ours", key, dialect, &out))
			if want := map[Dialect]uint64{Spec: 6, Release08: 5}[dialect]; signed.AsText != want {
				t.Errorf("%d values as text, want %d", signed.AsText, want)
			}
			save(t, filepath.Join(dir, "ours.gef"), out.String())
			run("guardclaw", "verify", "ours.gef")
			run("guardclaw", "export", "ours.gef")
			trusted.Head = &signed.Head
			if r := must(Verify(t.Context(), filepath.Join(dir, "ours.gcbundle"), trusted)); !r.Valid || r.WarningCount > 0 {
				t.Errorf("its bundle of our ledger: %v %v", r.Violations, r.Warnings)
			}
		})
	}
}
