package main

import (
	"crypto/sha256"
	"errors"
	"io"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/input"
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
