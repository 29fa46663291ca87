package main

import (
	"fmt"
	"io"

	"github.com/dsmlog/dsm/internal/agent/redact"
	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/cli"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/in/batch"
	"github.com/dsmlog/dsm/internal/in/client"
	"github.com/dsmlog/dsm/objects"
)

type appendCmd struct {
	Shard   string  `arg:"" optional:"" help:"The chain to extend. Its first entry creates it."`
	Content *string `arg:"" optional:"" help:"JSON, or any other text, which is stored as a string. - reads it from stdin. Put -- before text that starts with a dash."`

	Type      string   `placeholder:"TYPE" help:"The kind of entry. Default: event."`
	SessionID string   `placeholder:"ID" help:"The session it belongs to."`
	Source    string   `default:"cli" placeholder:"NAME" help:"Who or what acted."`
	Metadata  string   `placeholder:"JSON" help:"A JSON object, stored beside the content."`
	Link      []string `placeholder:"REV" help:"An entry that this one answers. Repeatable."`
	Attach    []string `placeholder:"FILE" help:"A file to store with the entry. Repeatable."`
	Stdin     bool     `xor:"input" help:"Record each line of JSON Lines on stdin as an entry."`
	Batch     bool     `xor:"input" help:"Answer a JSON request per line of stdin. Other arguments give the defaults. See docs/scripting.md."`
	Recorder  bool     `help:"With --batch: take requests of any length, and spool captured events while the repository cannot be opened."`
	Quiet     bool     `short:"q" help:"Do not print IDs."`
	watchFlag
	signerFlag
	serverFlags
}

func (c *appendCmd) Help() string {
	return "It stores exactly what it is given, secrets too: dsm session, dsm memory and the recorders redact. " +
		"Type, session and source are labels of at most 256 bytes. They can never be erased, so keep personal data in the content. " +
		"A label that has a secret's shape is refused."
}

func (c *appendCmd) Validate() error {
	streamed := c.Stdin || c.Batch
	switch {
	case c.Shard == "" && !c.Batch:
		return fault.Invalid("name the shard to append to")
	case streamed && (c.Content != nil || len(c.Attach) > 0):
		return fault.Invalid("content and --attach do not go with --stdin or --batch")
	case c.Recorder && (!c.Batch || len(c.Link) > 0):
		return fault.Invalid("--recorder goes with --batch, and not with --link")
	case c.Watch && !c.Batch:
		return fault.Invalid("--watch goes with --batch: a plain append asks no policy")
	case c.Batch && c.Quiet:
		return fault.Invalid("--quiet does not go with --batch, whose replies carry the errors")
	case !streamed && c.Content == nil && len(c.Attach) == 0:
		return fault.Invalid("nothing to record: give the content, - to read it from stdin, or --stdin for JSON Lines")
	case c.Recorder: // it hashes such a label
		return nil
	}
	return redact.CheckLabels(c.Type, c.SessionID, c.Source)
}

func (c *appendCmd) Run(e *env) error {
	labels := store.Event{Type: c.Type, SessionID: c.SessionID, Source: c.Source, Body: objects.Body{Metadata: []byte(c.Metadata)}}
	if to, err := c.collector(e, c.As, c.Watch); err != nil {
		return err
	} else if to != nil {
		return c.send(e, to, labels)
	}
	if c.Recorder {
		dir, err := store.Discover(e.DataDir)
		if dir == "" {
			return err
		} else if err := e.refusePacked(); err != nil {
			return err
		}
		open := func() (*store.Store, error) { return e.openWith(e.recorderOptions(c.As)) }
		return batch.ServeRecorder(dir, open, e.Stdin, e, batch.Defaults{Shard: c.Shard, Labels: labels, Agent: c.As, Mode: c.mode()})
	}
	s, err := e.openAs(c.As)
	if err != nil {
		return err
	}
	for _, rev := range c.Link {
		linked, err := s.Resolve(rev)
		if err != nil {
			return fmt.Errorf("--link: %w", err)
		}
		labels.Links = append(labels.Links, linked.ID)
	}
	switch {
	case c.Batch:
		return batch.Serve(s, e.Stdin, e, batch.Defaults{Shard: c.Shard, Labels: labels, Agent: c.As, Mode: c.mode()})
	case c.Stdin:
		return c.appendLines(e, func(ack acknowledge) (int, error) { return s.AppendLines(e.Context(), c.Shard, e.Stdin, labels, ack) })
	}
	return c.appendOne(e, labels, func(event store.Event) (id objects.ID, err error) {
		if event.Blobs, err = attachAll(s, c.Attach); err != nil {
			return id, err
		}
		ids, err := s.Append(c.Shard, event)
		if err != nil {
			return id, err
		}
		return ids[0], nil
	})
}

func (c *appendCmd) send(e *env, to *client.Client, labels store.Event) error {
	for _, rev := range c.Link {
		id, err := objects.ParseID(rev)
		if err != nil {
			return fault.Invalid("--link: a token cannot read, so it needs the full ID of an entry of its own, and not %.80q", rev)
		}
		labels.Links = append(labels.Links, id)
	}
	switch {
	case c.Batch:
		return batch.ServeClient(to, e.Stdin, e, batch.Defaults{Shard: c.Shard, Labels: labels})
	case c.Stdin:
		if err := objects.CheckShardName(c.Shard); err != nil {
			return err
		}
		return c.appendLines(e, func(ack acknowledge) (int, error) {
			return batch.AppendLines(e.Context(), to, c.Shard, e.Stdin, labels, ack)
		})
	}
	return c.appendOne(e, labels, func(event store.Event) (objects.ID, error) {
		return batch.Append(e.Context(), to, c.Shard, event, c.Attach)
	})
}

func (c *appendCmd) appendOne(e *env, event store.Event, write func(store.Event) (objects.ID, error)) error {
	if err := objects.CheckShardName(c.Shard); err != nil {
		return err
	}
	if c.Content != nil {
		body, err := e.content(*c.Content)
		if err != nil {
			return err
		}
		event.Content, event.Encoding = body.Content, body.Encoding
	}
	id, err := write(event)
	if err == nil && !c.Quiet {
		e.PrintID(id)
		if c.Content != nil && len(c.Attach) == 0 && disk.IsFile(*c.Content) {
			e.Notef("note: this recorded the file's name; to record what it holds, use --attach, or --stdin for JSON Lines")
		}
	}
	return err
}

type acknowledge = func([]objects.ID) error

func (c *appendCmd) appendLines(e *env, write func(acknowledge) (stored int, _ error)) error {
	cli.CatchClosedPipe() // to say how much of the input was stored
	if cli.IsTerminal(e.Stdin) {
		e.Notef("note: reading a JSON value per line from the terminal, until Ctrl-D")
	}
	var out []byte
	var done uint64
	progress := e.Progress("Appending")
	stored, err := write(func(ids []objects.ID) error {
		if done += uint64(len(ids)); c.Quiet {
			progress(done, 0)
			return nil
		}
		out = out[:0]
		for _, id := range ids {
			out = append(append(out, id.String()...), '\n')
		}
		_, err := e.Write(out)
		return err
	})
	if err != nil && e.Interruption() != 0 {
		e.Notef("interrupted; %s stored", text.Count(stored, "entry", "entries"))
		return e.Interruption()
	}
	if err != nil {
		return fmt.Errorf("%w; %s stored", err, text.Count(stored, "entry", "entries"))
	}
	return nil
}

// content returns the body for an argument, or for stdin if it is "-".
func (e *env) content(arg string) (objects.Body, error) {
	if arg != "-" {
		return store.Text([]byte(arg)), nil
	}
	data, err := e.readStdin()
	if err != nil {
		return objects.Body{}, err
	}
	return store.Text(data), nil
}

// readStdin reads all of stdin, for one entry.
func (e *env) readStdin() ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(e.Stdin, objects.MaxBody+1))
	if len(data) > objects.MaxBody {
		return nil, fault.Invalid("stdin is longer than the limit of %d MiB for one entry", objects.MaxBody>>20).
			WithHint("use --attach FILE for a large file, or --stdin for JSON Lines")
	}
	return data, err
}
