package main

import (
	"slices"
	"strings"
)

// group is a heading of "dsm help". They are listed in this order.
type group int

const (
	groupRecord group = iota
	groupCheck
	groupAgents
	groupMemory
	groupFormats
	groupLifecycle
	groupSync
	groupProofs
	groupGovernance
	groupPlumbing
	groupAbout
)

var groupTitles = [...]string{
	groupRecord:     "Record and read",
	groupCheck:      "Check, repair and manage keys",
	groupAgents:     "Record agents and their sessions",
	groupMemory:     "Memory",
	groupFormats:    "Other formats",
	groupLifecycle:  "Erase, seal and archive",
	groupSync:       "Mirrors",
	groupProofs:     "Reports and proofs",
	groupGovernance: "Governance and audits",
	groupPlumbing:   "Plumbing, for scripts and other programs",
	groupAbout:      "About dsm",
}

// command is one word after "dsm".
type command struct {
	name    string
	summary string
	// example is one or more command lines for the help. A subcommand gives its
	// own in an `example:"…"` tag. Longer help comes from a Help() string method.
	example string
	// grammar points to a zero kong struct.
	grammar any
	// exit, if set, replaces [env.report] for a command that follows its caller's
	// rules. It gets every outcome: nil, a usage error, a failure or a panic.
	exit func(e *env, args []string, err error) int

	group group
}

var commands []command

// register adds commands to the table. It only stores them: kong looks at the
// one that is named, because building all of them would double dsm's run time.
func register(g group, list ...command) {
	for _, c := range list {
		c.group = g
		commands = append(commands, c)
	}
}

// findCommand returns the command that args name, or nil.
func findCommand(args []string) *command {
	at := commandIndex(args)
	for i := range commands {
		if at < len(args) && commands[i].name == args[at] {
			return &commands[i]
		}
	}
	return nil
}

// commandIndex returns the index of the first argument after the global flags.
func commandIndex(args []string) int {
	i := 0
	for i < len(args) {
		switch {
		case args[i] == "--data-dir":
			i += 2
		case strings.HasPrefix(args[i], "--data-dir="):
			i++
		default:
			return i
		}
	}
	return len(args)
}

// expandAliases rewrites git's habits into what kong parses.
func expandAliases(args []string) []string {
	at := commandIndex(args)
	if at == len(args) {
		return args
	}
	before, after := args[:at], args[at+1:]
	switch args[at] {
	case "help":
		if slices.Equal(after, []string{"help"}) {
			after = nil
		}
		return slices.Concat(before, after, []string{"--help"})
	case "--version":
		return slices.Concat(before, []string{"version"}, after)
	case "log", "reflog", "rev-list":
		args = slices.Clone(args)
		for i := at + 1; i < len(args) && args[i] != "--"; i++ {
			// -5 means -n 5, unless it is a mistyped value of -n itself.
			if digits, ok := strings.CutPrefix(args[i], "-"); ok && digits != "" && strings.Trim(digits, "0123456789") == "" && args[i-1] != "-n" {
				args[i] = "-n" + digits
			}
		}
	}
	return args
}
