package main

import (
	"runtime"
	"runtime/debug"
)

type versionCmd struct {
	JSON bool `help:"Print JSON."`
}

func (c *versionCmd) Run(e *env) error {
	platform := runtime.GOOS + "/" + runtime.GOARCH
	if c.JSON {
		return e.PrintJSON(map[string]string{"version": version(), "go": runtime.Version(), "platform": platform})
	}
	e.Printf("dsm %s (%s, %s)\n", version(), runtime.Version(), platform)
	return nil
}

// version is what the Go toolchain stamped from the module's tag or commit.
func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}
