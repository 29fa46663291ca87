package main

import (
	"bufio"
	"os"
	"os/exec"
	"strings"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/dsmlog/dsm/internal/testkit/anchortest"
)

func init() {
	// witness VAR ARG... runs "dsm witness serve ARG..." on a free port until the
	// script ends, and sets VAR to its URL.
	scriptCommands["witness"] = positive(1, func(ts *testscript.TestScript, args []string) {
		cmd := exec.Command("dsm", append([]string{"witness", "serve", "--listen", "127.0.0.1:0"}, args[1:]...)...)
		cmd.Dir = ts.MkAbs(".")
		stdout, err := cmd.StdoutPipe()
		ts.Check(err)
		ts.Check(cmd.Start())
		ts.Defer(func() {
			_ = cmd.Process.Kill()
			_ = cmd.Wait() // it was killed
		})
		url, err := bufio.NewReader(stdout).ReadString('\n')
		ts.Check(err)
		ts.Setenv(args[0], strings.TrimSpace(url))
	})
	// authority VAR DIR runs `openssl ts` in a new DIR, and sets VAR to its URL.
	scriptCommands["authority"] = positive(2, func(ts *testscript.TestScript, args []string) {
		ts.Check(os.Mkdir(ts.MkAbs(args[1]), 0o700))
		a, err := anchortest.NewAuthority("openssl", ts.MkAbs(args[1]))
		ts.Check(err)
		ts.Defer(a.Close)
		ts.Setenv(args[0], a.URL)
	})
}
