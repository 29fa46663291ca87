package install

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/engine/view"
)

// Unbound warns of each hook that records the project into a trail and will not stop
// what a policy denies. own gives the signer of a hook that names none, and binds says
// whether a policy binds a signer.
func (p *Project) Unbound(trail string, own func(agent, shard string) string, binds func(signer string) bool) (lines []string) {
	p = p.At(p.Root)
	for _, a := range agents {
		hooks, _ := p.Hooks(a) // the agent cannot read such a file either
		for _, hook := range hooks {
			signer := hook.Flag("--as")
			if agent := hook.Flag("--agent"); signer == "" && agent != "" {
				signer = own(agent, cmp.Or(hook.Flag("--shard"), view.SessionShard))
			}
			var why string
			switch {
			case hook.Flag("--server") != "" || !disk.SameFile(p.Trail(hook), trail):
				continue
			case signer == "":
				why = "does not sign as an agent"
			case !binds(signer):
				why = fmt.Sprintf("signs as %q, which is no agent of an owner with a policy", signer)
			case slices.Contains(hook.Flags, "--watch"):
				why = "has --watch"
			default:
				continue
			}
			mend := a.InstallLine(false, slices.DeleteFunc(hook.RecordingFlags(), func(flag string) bool {
				return flag == "--watch" || flag == "--as="+signer && !binds(signer)
			})...)
			if hook.Global && signer == "" {
				mend = "dsm identity register " + a.Name
			} else if hook.Global {
				mend += " && dsm hook uninstall " + a.Name + " --global"
			}
			lines = append(lines, fmt.Sprintf("warning: the policy does not stop %s, whose hook in %s %s", a.Title, Shown(hook.Path), why), "hint: bind it with: "+mend)
		}
	}
	return lines
}
