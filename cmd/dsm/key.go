package main

import (
	"strings"

	"github.com/dsmlog/dsm/internal/cli"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/out/show"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
)

type keyCmd struct {
	New     keyNewCmd     `cmd:"" help:"Make a key on this machine and print its public half, for an admin to add." example:"dsm key new"`
	Show    keyShowCmd    `cmd:"" help:"Print the current public key." example:"dsm key show > trusted.key"`
	List    keyListCmd    `cmd:"" help:"List the repository's keys." example:"dsm key list"`
	Add     keyAddCmd     `cmd:"" help:"Let a key sign." example:"dsm key add --agent billing-bot --shard 'billing*'\ndsm key add \"$(cat backup.key)\" --agent backup --role admin"`
	Rotate  keyRotateCmd  `cmd:"" help:"Replace a key with a new one. What it signed stays valid." example:"dsm key rotate --reason yearly"`
	Revoke  keyRevokeCmd  `cmd:"" help:"End a key's right to sign." example:"dsm key revoke billing-bot --reason 'host stolen' --after billing@41"`
	History keyHistoryCmd `cmd:"" help:"List the journal's key events, oldest first." example:"dsm key history"`
}

type keyNewCmd struct {
	JSON bool `help:"Print JSON."`
}

func (c *keyNewCmd) Run(e *env) error {
	ring, err := keys.DefaultRing()
	if err != nil {
		return err
	}
	key := keys.Generate()
	if err := ring.Save(key); err != nil {
		return err
	}
	public := key.Public()
	if c.JSON {
		return e.PrintJSON(map[string]any{"key": public, "key_file": ring.Path(public)})
	}
	e.Printf("%s\n", public)
	e.Notef("note: the private key is %s\nhint: an admin lets it sign with: dsm key add %s --agent NAME --shard SHARD", ring.Path(public), public)
	return nil
}

type keyShowCmd struct {
	As   string `placeholder:"AGENT" help:"This agent's key."`
	JSON bool   `help:"Print JSON."`
}

func (c *keyShowCmd) Run(e *env) error {
	s, err := e.openAs(c.As)
	if err != nil {
		return err
	}
	key, err := s.CurrentKey()
	if err != nil {
		return err
	}
	if c.JSON {
		return e.PrintJSON(map[string]any{"key": key})
	}
	e.Printf("%s\n", key)
	return nil
}

type keyListCmd struct {
	JSON bool `help:"Print JSON."`
}

func (c *keyListCmd) Run(e *env) error {
	s, err := e.openToRead()
	if err != nil {
		return err
	}
	list, err := s.Reader().Keys()
	if err != nil {
		return err
	}
	if c.JSON {
		return e.PrintJSON(map[string]any{"keys": append([]journal.Key{}, list...)})
	}
	rows := [][]string{{"KEY", "AGENT", "ROLE", "STATUS", "SHARDS"}}
	for _, key := range list {
		rows = append(rows, []string{key.Public.String(), key.Agent, string(key.Role), string(key.Status), strings.Join(key.Shards, ",")})
	}
	return show.Table(e, e.Colours(), rows)
}

// keyEventFlags are shared by the commands that journal a key event.
type keyEventFlags struct {
	JSON bool `help:"Print JSON."`
	signerFlag
}

// record runs change, and prints the ID of the event and the new key, if any.
func (f *keyEventFlags) record(e *env, change func(*store.Store) (keys.Public, objects.ID, error)) error {
	s, err := e.openAs(f.As)
	if err != nil {
		return err
	}
	key, id, err := change(s)
	if err != nil {
		return err
	}
	if f.JSON {
		return e.PrintJSON(struct {
			ID  objects.ID  `json:"id"`
			Key keys.Public `json:"key,omitzero"`
		}{id, key})
	}
	if e.PrintID(id); !key.IsZero() {
		e.Notef("note: key %s may now sign", key)
	}
	return nil
}

type keyAddCmd struct {
	Key   keys.Public `arg:"" optional:"" help:"The public key, from \"dsm key new\". Default: make one on this machine."`
	Agent string      `required:"" placeholder:"NAME" help:"Whose key it is."`
	Role  string      `enum:"writer,admin,anchor" default:"writer" placeholder:"ROLE" help:"A writer appends to its shards. An admin may do everything. An anchor may only make checkpoints."`
	Shard []string    `placeholder:"SHARD" help:"A shard that a writer may append to; * matches any text. Repeatable."`
	keyEventFlags
}

func (c *keyAddCmd) Run(e *env) error {
	grant := store.KeyGrant{Agent: c.Agent, Role: journal.Role(c.Role), Shards: c.Shard, Key: c.Key}
	return c.record(e, func(s *store.Store) (keys.Public, objects.ID, error) { return s.AddKey(grant) })
}

type keyRotateCmd struct {
	Who    string `arg:"" optional:"" help:"An agent's name or a public key. Default: your own key."`
	Reason string `placeholder:"TEXT" help:"Why. This text is kept for ever."`
	keyEventFlags
}

func (c *keyRotateCmd) Run(e *env) error {
	return c.record(e, func(s *store.Store) (keys.Public, objects.ID, error) {
		return s.RotateKey(e.Context(), c.Who, c.Reason)
	})
}

type keyRevokeCmd struct {
	Who    string   `arg:"" help:"An agent's name or a public key."`
	Reason string   `placeholder:"TEXT" help:"Why. This text is kept for ever."`
	After  []string `placeholder:"REV" help:"After a theft: the last entry of its shard that you still vouch for, or SHARD@none. Repeatable, once per shard."`
	keyEventFlags
}

func (c *keyRevokeCmd) Run(e *env) error {
	return c.record(e, func(s *store.Store) (keys.Public, objects.ID, error) {
		id, err := s.RevokeKey(e.Context(), c.Who, c.Reason, c.After...)
		return keys.Public{}, id, err
	})
}

type keyHistoryCmd struct {
	JSON bool `help:"Print a line of JSON per event, as log does."`
	cli.Paging
}

func (c *keyHistoryCmd) Run(e *env) error {
	s, err := e.openToRead()
	if err != nil {
		return err
	}
	return (&logCmd{JSON: c.JSON, full: true}).print(e, s.Reader().KeyHistory())
}
