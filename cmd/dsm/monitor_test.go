package main

import (
	"errors"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/dsmlog/dsm/internal/engine/store"
)

func init() { scriptCommands["appendat"] = positive(3, scriptAppendAt) }

// appendat DIR SHARD DURATION appends an entry that is dated so long from now.
func scriptAppendAt(ts *testscript.TestScript, args []string) {
	offset, err := time.ParseDuration(args[2])
	ts.Check(err)
	s, err := store.Open(ts.MkAbs(args[0]), store.Options{KeyDir: ts.Getenv("DSM_KEY_DIR")})
	ts.Check(err)
	_, err = s.Append(args[1], store.Event{Time: time.Now().Add(offset), Body: store.Text([]byte("dated"))})
	ts.Check(errors.Join(err, s.Close()))
}
