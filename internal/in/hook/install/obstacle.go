package install

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/dsmlog/dsm/internal/base/disk"
)

// Obstacle is why an agent does not run a hook that it has loaded.
type Obstacle struct {
	Kind         ObstacleKind
	Reason, Hint string
}

// ObstacleKind says how sure it is that sessions go unrecorded.
type ObstacleKind int

const (
	// Undecided means that the agent has yet to ask the user for trust.
	Undecided ObstacleKind = iota
	// Untrusted means that it skips the hook, unless it is started with its trust bypass.
	Untrusted
	// Disabled means that its settings turn the hook off.
	Disabled
)

// Obstacle returns what keeps an agent that starts in Start from running any of some hooks, or nil.
func (p *Project) Obstacle(a Agent, hooks []Hook) (least *Obstacle) {
	for _, hook := range hooks {
		var obstacle *Obstacle
		switch a.Name {
		case Claude:
			obstacle = p.claudeObstacle(a)
		case Codex:
			obstacle = p.codexObstacle(a, hook)
		case Gemini:
			obstacle = p.geminiObstacle(a, hook)
		}
		if obstacle == nil {
			return nil
		}
		if least == nil || obstacle.Kind < least.Kind {
			least = obstacle
		}
	}
	return least
}

func disabledBy(setting, path string) *Obstacle {
	return &Obstacle{Disabled, fmt.Sprintf("%s in %s turns the hook off", setting, Shown(path)), "take that out with: " + EditLine(path)}
}

// readSettings fills in what it can. A file that cannot be read sets nothing.
func readSettings(path string, into any) {
	if data, err := os.ReadFile(path); err == nil {
		_ = decodeSettings(data, into)
	}
}

func (p *Project) claudeObstacle(a Agent) *Obstacle {
	for _, path := range p.settingsFiles(a) {
		var settings struct{ DisableAllHooks *bool }
		if readSettings(path, &settings); settings.DisableAllHooks == nil {
			continue
		} else if !*settings.DisableAllHooks {
			break
		}
		return disabledBy("disableAllHooks", path)
	}
	return nil
}

func (p *Project) geminiObstacle(a Agent, hook Hook) *Obstacle {
	var enabled, asksForTrust *bool
	for _, path := range p.settingsFiles(a) {
		var settings struct {
			HooksConfig struct {
				Enabled  *bool
				Disabled []string
			}
			Security struct{ FolderTrust struct{ Enabled *bool } }
		}
		readSettings(path, &settings)
		if enabled = cmp.Or(enabled, settings.HooksConfig.Enabled); enabled != nil && !*enabled {
			return disabledBy("hooksConfig.enabled", path)
		}
		if slices.ContainsFunc(hook.handlers, func(h handler) bool { return slices.Contains(settings.HooksConfig.Disabled, cmp.Or(h.Name, h.Command)) }) {
			return disabledBy("hooksConfig.disabled", path)
		}
		asksForTrust = settings.Security.FolderTrust.Enabled // the last file is the user's, which alone decides
	}
	if os.Getenv("GEMINI_CLI_TRUST_WORKSPACE") == "true" || asksForTrust != nil && !*asksForTrust {
		return nil
	}
	switch geminiTrust(a, p.Start) {
	case "TRUST_FOLDER", "TRUST_PARENT":
		return nil
	case "DO_NOT_TRUST":
		return &Obstacle{Untrusted, "Gemini CLI does not trust this folder, and so runs no hook in it", "trust it with /permissions in: gemini"}
	}
	return &Obstacle{Undecided, "Gemini CLI runs hooks only in a folder that you trust, and will ask", "say yes when you start: gemini"}
}

// geminiTrust returns the level that the rule with the longest path gives a folder.
func geminiTrust(a Agent, folder string) (level string) {
	home, _ := a.Home()
	var rules map[string]string
	readSettings(cmp.Or(os.Getenv("GEMINI_CLI_TRUSTED_FOLDERS_PATH"), filepath.Join(home, "trustedFolders.json")), &rules)
	longest := -1
	for path, given := range rules {
		covered := path
		if given == "TRUST_PARENT" {
			covered = filepath.Dir(path)
		}
		if _, inside := below(disk.Resolved(covered), folder); inside && len(path) > longest {
			longest, level = len(path), given
		}
	}
	return level
}
