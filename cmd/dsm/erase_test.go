package main

import (
	"bytes"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"

	"github.com/klauspost/compress/zstd"
	"github.com/rogpeppe/go-internal/testscript"
)

func init() { scriptCommands["anywhere"] = scriptAnywhere }

// anywhere REGEXP PATH... requires a match in some file, raw or in any zstd frame that it has.
func scriptAnywhere(ts *testscript.TestScript, neg bool, args []string) {
	pattern := regexp.MustCompile(args[0])
	decoder, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1))
	ts.Check(err)
	defer decoder.Close()
	var holders []string
	for _, root := range args[1:] {
		ts.Check(filepath.WalkDir(ts.MkAbs(root), func(name string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return err
			}
			stored, err := os.ReadFile(name)
			found := pattern.Match(stored)
			for at := range stored {
				if !found && bytes.HasPrefix(stored[at:], []byte("\x28\xb5\x2f\xfd")) && decoder.Reset(bytes.NewReader(stored[at:])) == nil {
					plain, _ := io.ReadAll(decoder) // as far as it goes
					found = pattern.Match(plain)
				}
			}
			if found {
				holders = append(holders, name)
			}
			return err
		}))
	}
	if neg == (len(holders) > 0) {
		ts.Fatalf("%s is in %q", pattern, holders)
	}
}
