package git

import (
	"bufio"
	"context"
	"io"
	"strings"
)

// Ignorer asks one git, which it starts when needed, whether it ignores files.
type Ignorer struct {
	tree      *WorkTree
	questions io.Writer
	answers   *bufio.Reader
	// stop is nil while no git runs.
	stop func()
}

// Ignorer returns one that the caller closes.
func (w *WorkTree) Ignorer() *Ignorer { return &Ignorer{tree: w} }

// Ignores takes a path from the root, which need not exist. A tracked file is never ignored.
func (g *Ignorer) Ignores(ctx context.Context, name string) (_ bool, err error) {
	if g.stop == nil {
		err = g.start(ctx)
	}
	if err == nil {
		_, err = io.WriteString(g.questions, "./"+name+"\x00") // a colon would start a pathspec's magic
	}
	var fields [4]string // the rule's file, line and pattern, and the path
	for i := 0; i < len(fields) && err == nil; i++ {
		fields[i], err = g.answers.ReadString(0)
	}
	if err != nil {
		g.Close()
	}
	return len(fields[2]) > 1 && !strings.HasPrefix(fields[2], "!"), err
}

func (g *Ignorer) start(ctx context.Context) error {
	command := g.tree.command(ctx, "check-ignore", "-z", "--stdin", "--verbose", "--non-matching")
	command.Env = append(command.Env, "GIT_FLUSH=1")
	in, err := command.StdinPipe()
	if err != nil {
		return err
	}
	out, err := command.StdoutPipe()
	if err == nil {
		err = command.Start()
	}
	if err == nil {
		g.questions, g.answers = in, bufio.NewReader(out)
		g.stop = func() { _, _ = in.Close(), command.Wait() } // it has said all that matters
	}
	return err
}

// Close ends the git, if one runs.
func (g *Ignorer) Close() {
	if g.stop != nil {
		g.stop()
		g.stop = nil
	}
}
