// Command dsm records what AI agents did as signed, hash-chained entries, and
// verifies such records offline. Run "dsm help" for its commands.
//
// A command is a kong struct with a method Run(*env) error. It turns flags into
// one library call and the result into text or JSON. Each file registers its
// own commands; version.go is the smallest example.
package main

import (
	"errors"
	"fmt"
	"os"
	"runtime/debug"
)

func main() {
	os.Exit(execute(&env{stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr}, os.Args[1:]))
}

// execute runs one command line and returns the exit code.
func execute(e *env, args []string) int {
	args = expandAliases(args)
	named := findCommand(args)
	if named == nil {
		named = misplacedHook(args)
	}
	if named != nil && named.name == "hook" {
		named = leanHook(*named, args)
	}
	if named == nil || named.exit == nil {
		return e.report(dispatch(e, named, args))
	}
	catchClosedPipe()
	return named.exit(e, args, dispatch(e, named, args))
}

func dispatch(e *env, named *command, args []string) error {
	return recovering(func() error {
		selected, err := parse(e, named, args)
		if errors.Is(err, errHelpShown) {
			return nil
		}
		if err != nil {
			return err
		}
		return e.finish(selected.Run(e))
	})
}

// recovering turns a panic into an error.
func recovering(work func() error) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("internal error: %v\n%s", p, debug.Stack())
		}
	}()
	return work()
}
