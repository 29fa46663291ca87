package main

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/input"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/cli"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/out/show"
	"github.com/dsmlog/dsm/objects"
)

type hashObjectCmd struct {
	Files []string `arg:"" name:"file" optional:"" help:"The files; - is stdin."`
	Write bool     `short:"w" help:"Also store each in the repository."`
	Stdin bool     `help:"Read stdin, before any file."`
}

func (c *hashObjectCmd) Validate() error {
	if len(c.Files) == 0 && !c.Stdin {
		return fault.Invalid("name a file, or - for stdin")
	}
	return nil
}

func (c *hashObjectCmd) Run(e *env) error {
	identify := func(r io.Reader) (objects.ID, error) {
		hash := sha256.New()
		_, err := io.Copy(hash, r)
		return objects.ID(hash.Sum(nil)), err
	}
	if c.Write {
		s, err := e.open()
		if err != nil {
			return err
		}
		identify = func(r io.Reader) (objects.ID, error) {
			blob, err := s.PutBlob("", r)
			return blob.ID, err
		}
	}
	if c.Stdin {
		c.Files = append([]string{"-"}, c.Files...)
	}
	for _, path := range c.Files {
		in, err := input.Open(e.Stdin, path)
		if err != nil {
			return err
		}
		id, err := identify(in)
		if err := errors.Join(err, in.Close()); err != nil {
			return err
		}
		e.PrintID(id)
	}
	return nil
}

type catFileCmd struct {
	Rev    string `arg:"" optional:"" help:"The object."`
	Pretty bool   `short:"p" xor:"mode" help:"Indent an entry or a body."`
	Type   bool   `short:"t" xor:"mode" help:"Print its kind: entry, body or blob."`
	Size   bool   `short:"s" xor:"mode" help:"Print its size in bytes."`
	Batch  bool   `xor:"mode" help:"For each REV on stdin write \"ID KIND SIZE\", the bytes and a newline, or \"REV missing\"."`
	erasedFlag
}

func (c *catFileCmd) Help() string {
	return revHelp + "\n\nOn a terminal, control characters are escaped. A pipe or a file gets the bytes that were hashed."
}

func (c *catFileCmd) Validate() error {
	if c.Batch == (c.Rev != "") {
		return fault.Invalid("give either a REV or --batch")
	}
	return nil
}

func (c *catFileCmd) Run(e *env) error {
	s, err := c.open(e)
	if err != nil {
		return err
	}
	if c.Batch {
		return e.Stream(func(w *bufio.Writer) error { return catBatch(w, s, e.Stdin) })
	}
	object, err := s.Object(c.Rev)
	if err != nil {
		return err
	}
	return e.Stream(func(w *bufio.Writer) (err error) {
		switch {
		case c.Type:
			fmt.Fprintln(w, object.Kind)
		case c.Size:
			fmt.Fprintln(w, object.Size)
		case c.Pretty && object.Kind != "blob":
			var raw bytes.Buffer
			if err = copyObject(&raw, object); err == nil {
				fmt.Fprintf(w, "%s\n", show.Indented(raw.Bytes()))
			}
		default:
			err = copyObject(w, object)
		}
		return err
	})
}

func copyObject(w io.Writer, object *store.Object) error {
	r, err := object.Open()
	if err != nil {
		return err
	}
	defer r.Close()
	_, err = io.Copy(w, r)
	return err
}

func catBatch(w *bufio.Writer, s *store.Store, in io.Reader) error {
	revs := input.NewLines(in, 4096)
	for {
		if !revs.Ready() { // the caller may be waiting for the last answer
			if err := w.Flush(); err != nil {
				return err
			}
		}
		rev, err := revs.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		object, err := s.Object(string(rev))
		if errors.Is(err, fault.ErrNotFound) || errors.Is(err, fault.ErrInvalid) {
			fmt.Fprintf(w, "%s missing\n", text.Line(string(rev)))
			continue
		}
		if err != nil {
			return err
		}
		fmt.Fprintf(w, "%s %s %d\n", object.ID, object.Kind, object.Size)
		if err := copyObject(w, object); err != nil {
			return err
		}
		fmt.Fprintln(w)
	}
}

type countObjectsCmd struct {
	JSON bool `help:"Print JSON."`
}

func (c *countObjectsCmd) Run(e *env) error {
	s, err := e.open()
	if err != nil {
		return err
	}
	n, err := s.CountObjects()
	if err != nil {
		return err
	}
	if c.JSON {
		return e.PrintJSON(n)
	}
	e.Printf("shards: %d\nentries: %d\npacks: %d\nblobs: %d\n", n.Shards, n.Entries, n.Packs, n.Blobs)
	e.Printf("pack_bytes: %d\nindex_bytes: %d\nblob_bytes: %d\nquarantine_bytes: %d\n", n.PackBytes, n.IndexBytes, n.BlobBytes, n.QuarantineBytes)
	return nil
}

type verifyPackCmd struct {
	Files []string `arg:"" name:"file" optional:"" help:"The packs. Default: all."`
	JSON  bool     `help:"Print JSON."`
}

func (c *verifyPackCmd) Help() string {
	return "Only verify shows that a shard is whole and that its signers had the right to sign."
}

func (c *verifyPackCmd) Run(e *env) error {
	s, err := e.open()
	if err != nil {
		return err
	}
	packs, err := s.VerifyPacks(e.Context(), c.Files...)
	if err != nil {
		return err
	}
	if c.JSON {
		err = e.PrintJSON(map[string]any{"packs": append([]store.PackReport{}, packs...)})
	}
	for _, p := range packs {
		outcome := "ok"
		if len(p.Findings) > 0 {
			outcome, err = "bad", cli.ErrFailed
		}
		if c.JSON {
			continue
		}
		e.Printf("%s: %s, %s from seq %d in %s, %s\n", text.Line(p.File), outcome,
			text.Count(p.Entries, "entry", "entries"), p.First, text.Count(p.Frames, "frame", "frames"), show.Size(p.Bytes))
		for _, finding := range p.Findings {
			show.Field(e, "finding", show.FindingText(finding))
		}
	}
	return err
}
