package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/input"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/out/show"
)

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

func copyObject(w io.Writer, object *view.Object) error {
	r, err := object.Open()
	if err != nil {
		return err
	}
	defer r.Close()
	_, err = io.Copy(w, r)
	return err
}

func catBatch(w *bufio.Writer, s *verify.Reader, in io.Reader) error {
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
