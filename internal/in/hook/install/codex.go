package install

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"github.com/pelletier/go-toml/v2"

	"github.com/dsmlog/dsm/internal/base/disk"
)

// codexConfig is what config.toml says of hooks.
type codexConfig struct {
	Features struct{ Hooks *bool }
	Projects map[string]struct {
		TrustLevel string `toml:"trust_level"`
	}
	Hooks struct {
		State map[string]struct {
			Enabled     *bool
			TrustedHash string `toml:"trusted_hash"`
		}
	}
}

func (p *Project) codexObstacle(a Agent, hook Hook) *Obstacle {
	const hint = "trust the folder, and then dsm's hooks with /hooks, in: codex"
	home, _ := a.Home()
	path := filepath.Join(home, "config.toml")
	var config codexConfig
	text, err := os.ReadFile(path)
	if err == nil {
		err = toml.Unmarshal(text, &config)
	}
	if disk.Missing(err) {
		return &Obstacle{Undecided, "Codex has not been set up yet, and skips a new hook until you trust it with /hooks", hint}
	} else if err != nil {
		return &Obstacle{Undecided, fmt.Sprintf("cannot tell whether Codex trusts the hook: %s: %s", path, err), hint}
	}
	if on := config.Features.Hooks; on != nil && !*on {
		return &Obstacle{Disabled, "features.hooks in " + path + " turns the hook off", "codex features enable hooks"}
	}
	if !hook.Global && !config.trusts(filepath.Dir(filepath.Dir(hook.Path)), p.top, p.mainTop) {
		return &Obstacle{Untrusted, "Codex does not trust this folder, and skips a new hook until you trust it with /hooks", hint}
	}
	var obstacle *Obstacle
	for _, h := range hook.handlers {
		state := cmp.Or(config.Hooks.State[hook.Path+h.codexPlace()], config.Hooks.State[disk.Resolved(hook.Path)+h.codexPlace()])
		if state.Enabled != nil && !*state.Enabled {
			return &Obstacle{Disabled, "the hook for " + h.event + " is turned off in Codex", "turn it on with /hooks in: codex"}
		}
		if state.TrustedHash != h.codexHash() {
			obstacle = &Obstacle{Untrusted, "Codex skips a new or changed hook until you trust it with /hooks", "trust dsm's hooks with /hooks in: codex"}
		}
	}
	return obstacle
}

// trusts goes by the first of the folders that the user has decided on.
func (c *codexConfig) trusts(folders ...string) bool {
	for _, folder := range folders {
		for path, project := range c.Projects {
			if project.TrustLevel != "" && disk.SameFile(path, folder) {
				return project.TrustLevel == "trusted"
			}
		}
	}
	return false
}

// codexPlace follows the file's path in the key under which Codex keeps a handler's state.
func (h handler) codexPlace() string {
	return fmt.Sprintf(":%s:%d:%d", snakeCase(h.event), h.group, h.index)
}

// codexHash returns what Codex stores when the user trusts a handler: the hash of
// its event and options, with defaults filled in, as JSON with sorted keys.
func (h handler) codexHash() string {
	timeout, most := 600, math.MaxInt
	if h.event == "SessionEnd" || h.event == "Interrupt" {
		timeout, most = 1, 3
	}
	if h.Timeout != nil {
		timeout = min(max(*h.Timeout, 1), most)
	}
	options := map[string]any{"type": "command", "command": h.Command, "async": h.Async, "timeout": timeout}
	if h.StatusMessage != nil {
		options["statusMessage"] = *h.StatusMessage
	}
	identity := map[string]any{"event_name": snakeCase(h.event), "hooks": []any{options}}
	if h.matcher != nil && !slices.Contains([]string{"UserPromptSubmit", "Stop", "Interrupt"}, h.event) {
		identity["matcher"] = *h.matcher
	}
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(identity) // it holds only strings, numbers and booleans
	return fmt.Sprintf("sha256:%x", sha256.Sum256(bytes.TrimSpace(text.Bytes())))
}

func snakeCase(name string) string {
	var snake strings.Builder
	for i, letter := range name {
		if i > 0 && unicode.IsUpper(letter) {
			snake.WriteByte('_')
		}
		snake.WriteRune(unicode.ToLower(letter))
	}
	return snake.String()
}
