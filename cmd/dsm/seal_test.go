package main

import (
	"path/filepath"

	"github.com/rogpeppe/go-internal/testscript"
)

func init() {
	// only VAR PATTERN sets VAR to the one path that matches.
	scriptCommands["only"] = positive(2, func(ts *testscript.TestScript, args []string) {
		matches, err := filepath.Glob(ts.MkAbs(args[1]))
		if err != nil || len(matches) != 1 {
			ts.Fatalf("%s matches %q (%v), want one path", args[1], matches, err)
		}
		ts.Setenv(args[0], matches[0])
	})
}
