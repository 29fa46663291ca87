package main

import (
	"runtime"
	"runtime/debug"
)

func init() {
	register(groupAbout, command{
		name: "version", grammar: new(versionCmd),
		summary: "Print the version.",
		example: "dsm version",
	})
}

type versionCmd struct {
	JSON bool `help:"Print JSON."`
}

func (c *versionCmd) Run(e *env) error {
	platform := runtime.GOOS + "/" + runtime.GOARCH
	if c.JSON {
		return e.printJSON(map[string]string{"version": version(), "go": runtime.Version(), "platform": platform})
	}
	e.printf("dsm %s (%s, %s)\n", version(), runtime.Version(), platform)
	return nil
}

// version is what the Go toolchain stamped from the module's tag or commit.
func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}
