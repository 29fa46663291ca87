package main

import (
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/foreign/daryl"
	"github.com/dsmlog/dsm/internal/foreign/gef"
)

// isDarylPath tells which tool's files a PATH names. It refuses a directory that
// could be either's, or sound files of one kind could vouch for forged ones of the other.
func isDarylPath(path string) (bool, error) {
	if !daryl.IsDir(path) {
		return false, nil
	}
	if gef.IsDir(path) {
		return false, fault.Invalid("%s is laid out both for GuardClaw and for Daryl", path).
			WithHint("move one tool's files out of it")
	}
	return true, nil
}

// explainDarylPart follows the failure of a PATH that was read as GEF, if it is
// only a part of a Daryl directory.
func explainDarylPart(e *env, command, path string, err error) error {
	if err == nil {
		return nil
	}
	if dir := daryl.Around(path); dir != "" {
		e.notef("note: %s was read as a GEF ledger; if it is Daryl's, run: dsm %s %s", path, command, text.Shell(dir))
	}
	return err
}
