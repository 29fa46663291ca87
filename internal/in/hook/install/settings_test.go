package install

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/tailscale/hujson"

	"github.com/dsmlog/dsm/internal/testkit/storetest"
)

var savedSettings = []string{
	"{\n  \"model\": \"x\"\n}\n",
	`{"model":"x","big":1234567890123456789}`,
	"\ufeff{\r\n\t\"model\": \"x\"\r\n}",
	"// mine\n{\n  \"model\": \"x\" // the best\n}\n",
	"{\n  \"model\": \"x\",\n  /* more to come */\n}\n",
	`{"hooks":{"Stop":[{"hooks":[{"command":"echo dsm hook"},{"command":"/bin/not-dsm hook"},{"command":"dsm hooks"}]}],"Odd":7,"Empty":[]},"z":1}`,
	`{"hooks":{"Stop":[{"hooks":[{"command":"dsm hook && notify-send done"},{"command":"dsm hook | tee log"}]}]}}`,
	"{\n  \"hooks\": {\n    \"Stop\": [\n      // off for now\n    ]\n  }\n}\n",
	"{\n  \"hooks\": {\n    // none yet\n  }\n}\n",
}

// hooking returns the change that gives a file the hook of some program.
func (a Agent) hooking(path, program string, strict bool, flags ...string) (*Change, error) {
	return a.change(path, a.registrations(Command{Program: program, Flags: flags}.line(a.Name), strict))
}

func TestInstallIsUndoneToTheByte(t *testing.T) {
	for _, agent := range agents[:3] {
		for _, before := range savedSettings {
			path := filepath.Join(t.TempDir(), "settings.json")
			storetest.Check(t, os.WriteFile(path, []byte(before), 0o600))
			apply := func(change *Change, err error) *Change {
				t.Helper()
				storetest.Check(t, err)
				storetest.Check(t, change.Apply())
				return change
			}
			apply(agent.hooking(path, "/old place/it's/dsm", true, "--strict", "--redact=a|b;"))
			apply(agent.hooking(path, "/bin/renamed", false, "--data-dir=/x"))
			installed := apply(agent.hooking(path, "/bin/dsm", false)).After
			if n := bytes.Count(installed, []byte(" hook --agent")); n != len(strings.Fields(agent.events)) {
				t.Errorf("%d hooks in %s", n, installed)
			}
			if json.Valid([]byte(before)) && !json.Valid(installed) || strings.Contains(before, "\r") && bytes.Count(installed, []byte("\r\n")) != bytes.Count(installed, []byte("\n")) {
				t.Errorf("the file lost its form: %q", installed)
			}
			if strings.Contains(before, "// the best") && !bytes.Contains(installed, []byte(`"x", // the best`)) {
				t.Errorf("the comment has moved: %s", installed)
			}
			if apply(agent.hooking(path, "/bin/dsm", false)).Needed() {
				t.Error("a second install changed the file")
			}
			if after := apply(agent.change(path, nil)).After; string(after) != before {
				t.Errorf("%q came back as %q", before, after)
			}
			if info, err := os.Stat(path); err != nil || runtime.GOOS != "windows" && info.Mode().Perm() != 0o600 {
				t.Errorf("mode %v, %v", info.Mode(), err)
			}
		}
	}
}

func TestUninstallSparesTheRestOfAGroup(t *testing.T) {
	path := filepath.Join(t.TempDir(), "settings.json")
	storetest.Check(t, os.WriteFile(path, []byte(`{"hooks":{"Stop":[{"hooks":[{"command":"say done"},/* mine */{"command":"dsm hook 2>&1"}]}]}}`), 0o600))
	change, err := agents[0].change(path, nil)
	if storetest.Check(t, err); string(change.After) != `{"hooks":{"Stop":[{"hooks":[{"command":"say done"}/* mine */]}]}}` {
		t.Errorf("left %s", change.After)
	}
}

func TestInstallKeepsALinkToNothing(t *testing.T) {
	path := filepath.Join(t.TempDir(), "settings.json")
	if err := os.Symlink("dotfiles/settings.json", path); err != nil {
		t.Skip(err)
	}
	change, err := agents[0].hooking(path, "dsm", false)
	storetest.Check(t, err)
	if err := change.Apply(); err == nil || !strings.Contains(err.Error(), "dotfiles/settings.json, which is not there") {
		t.Errorf("got %v", err)
	}
}

func FuzzRewrite(f *testing.F) {
	for _, text := range append(savedSettings, "[]", `{"hooks":[]}`, `{"hooks":{"Stop":{}}}`, "") {
		f.Add([]byte(text))
	}
	wanted := []registration{{"Stop", `{"command":"ours"}`}}
	isOurs := func(command string) bool { return command == "ours" }
	f.Fuzz(func(t *testing.T, before []byte) {
		once, err := rewrite(before, wanted, true, isOurs)
		if err != nil {
			return
		}
		if twice, err := rewrite(once, wanted, true, isOurs); err != nil || !bytes.Equal(once, twice) {
			t.Fatalf("%q, then %q, %v", once, twice, err)
		}
		undone, err := rewrite(once, nil, true, isOurs)
		if err == nil && undone != nil {
			_, err = hujson.Parse(bytes.TrimPrefix(undone, []byte("\ufeff")))
		}
		if err != nil {
			t.Fatalf("%q: %v", undone, err)
		}
	})
}
