package main

import (
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/foreign/daryl"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
)

type initCmd struct {
	Origin string `placeholder:"NAME" help:"The repository's name in checkpoints. It cannot be changed later."`
	NoSign bool   `help:"Make an unsigned repository, which anyone who can write its files can rewrite."`
	Shared bool   `help:"Let the directory's group read and write the repository, which is otherwise yours alone."`
	As     string `placeholder:"AGENT" help:"The agent name of the first key."`
	JSON   bool   `help:"Print JSON."`
}

func (c *initCmd) Help() string {
	return "The repository is --data-dir, else $DSM_DATA_DIR, else ./.dsm. Its private key is kept outside it, " +
		"in $DSM_KEY_DIR or else in dsm/keys under your configuration directory."
}

func (c *initCmd) Run(e *env) error {
	dir := store.InitDir(e.DataDir)
	if daryl.IsDir(dir) {
		return daryl.RefuseWrite(dir)
	} else if err := e.refusePacked(); err != nil {
		return err
	}
	s, err := store.Init(dir, store.InitOptions{Options: e.storeOptions(c.As), Origin: c.Origin, NoSign: c.NoSign, Shared: c.Shared})
	if err != nil {
		return err
	}
	e.AtExit(s.Close)
	identity, err := s.Reader().Identity()
	if err != nil {
		return err
	}
	created := struct {
		Dir     string      `json:"directory"`
		ID      objects.ID  `json:"id"`
		Origin  string      `json:"origin"`
		Signed  bool        `json:"signed"`
		Key     keys.Public `json:"key,omitzero"`
		KeyFile string      `json:"key_file,omitempty"`
	}{Dir: s.Dir(), ID: identity.ID, Origin: identity.Origin, Signed: identity.Signed, Key: identity.Key}
	if identity.Signed {
		ring, err := keys.DefaultRing()
		if err != nil {
			return err
		}
		created.KeyFile = ring.Path(identity.Key)
	}
	if c.JSON {
		return e.PrintJSON(created)
	}
	e.Printf("Initialized empty dsm repository in %s\n", text.Line(created.Dir))
	if !identity.Signed {
		e.Notef("note: entries are not signed, so whoever can write this directory can rewrite them unnoticed")
		return nil
	}
	e.Printf("Public key: %s\n", identity.Key)
	e.Notef("note: the private key is %s; back it up, and give verifiers the public key", created.KeyFile)
	return nil
}
