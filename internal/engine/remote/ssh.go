package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/readfs"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/engine/mirror"
	"github.com/dsmlog/dsm/internal/engine/store"
)

// sshCommand runs dsm on a host. As with git, a shell reads DSM_SSH_COMMAND.
func (s *session) sshCommand(ctx context.Context, a address, words ...string) *exec.Cmd {
	words = append([]string{cmp.Or(s.Getenv("DSM_SSH_DSM"), "dsm")}, words...)
	args := []string{"--", a.host, strings.Join(words, " ") + " -- " + shellPath(a.path)}
	if a.port != "" {
		args = append([]string{"-p", a.port}, args...)
	}
	if custom := s.Getenv("DSM_SSH_COMMAND"); custom != "" {
		return exec.CommandContext(ctx, "sh", append([]string{"-c", custom + ` "$@"`, "ssh"}, args...)...)
	}
	return exec.CommandContext(ctx, "ssh", args...)
}

// shellPath quotes a path for the host's shell, which starts in the home directory
// and is left only a leading ~USER to expand.
func shellPath(dir string) string {
	expanded := ""
	switch first, rest, _ := strings.Cut(dir, "/"); {
	case first == "~":
		dir = "./" + rest
	case strings.HasPrefix(first, "~") && isPlainName(first[1:]):
		expanded, dir = first+"/", rest
	}
	// In fish a backslash is an escape even between single quotes.
	return expanded + "'" + strings.NewReplacer(`'`, `'\''`, `\`, `'\\'`).Replace(dir) + "'"
}

// overSSH starts a dsm command on a host and talks to it.
func (s *session) overSSH(a address, words []string, talk func(*wire) error) error {
	const grace = 2 * time.Second
	ctx, stop := context.WithCancel(s.ctx)
	defer stop()
	cmd := s.sshCommand(ctx, a, words...)
	if cmd.WaitDelay = grace; s.Stderr != nil {
		safe := text.NewWriter(s.Stderr)
		defer safe.Close()
		cmd.Stderr = safe
	}
	out, outErr := cmd.StdinPipe()
	in, err := cmd.StdoutPipe()
	if err = errors.Join(err, outErr); err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return fmt.Errorf("starting ssh: %w", err)
	}
	hangUp := func() { disk.Close(out); disk.Close(in) }
	defer context.AfterFunc(s.ctx, hangUp)()
	w := newWire(s.ctx, in, out)
	err = w.expectGreeting()
	greeted := err == nil
	if greeted {
		err = talk(w)
	}
	hangUp()
	defer time.AfterFunc(grace, stop).Stop()
	_ = cmd.Wait() // the outcome came over the wire
	if !errors.Is(err, errHungUp) {
		return err
	} else if !greeted {
		return fmt.Errorf("ssh did not start dsm at %s (%s): check the login, and that dsm is on the PATH there or named in DSM_SSH_DSM", a.text, cmd.ProcessState)
	}
	return fmt.Errorf("%s: %w", a.text, err)
}

func (s *session) readSSH(a address, work func(*store.Store) error) error {
	return s.overSSH(a, []string{"upload-pack"}, func(w *wire) error {
		opened, err := w.receive()
		if err = cmp.Or(err, opened.err(a.text)); err != nil {
			return err
		} else if opened.Op != "" {
			return fault.Refused("%s runs only dsm receive-pack, so it can be pushed to but not read", a.text)
		}
		source := &wireSource{w: w, moved: &s.moved}
		s.atHome = opened.Home
		err = s.open(readfs.New(a.text, source), work)
		_ = source.tell(message{Op: opDone}) // the work stands whether or not it arrives
		return err
	})
}

// UploadPack is the far side of a clone or fetch over SSH. It changes nothing.
func UploadPack(ctx context.Context, dir string, in io.Reader, out io.Writer) error {
	s, w := newSession(ctx, Options{}), newWire(ctx, in, out)
	a, err := diskAddress(dir)
	var home *store.Store
	if err == nil {
		home, err = store.Open(a.path, s.Store)
	}
	opened := message{Home: err == nil && home.Reader().IsHome()}
	opened.fail(notThere(err))
	w.greet()
	if sendErr := w.send(opened, nil); err != nil || sendErr != nil {
		return w.hostsError(sendErr)
	}
	return w.hostsError(serve(w, &localSource{home.Reader().Served(), &s.moved}, func(message) (bool, error) { return true, nil }))
}

func (s *session) pushSSH(home *store.Store, a address, accepted func() error) (transfer *mirror.Transfer, err error) {
	flags := consentFlags(s.Apply)
	err = s.overSSH(a, append([]string{"receive-pack"}, flags...), func(w *wire) error {
		// Noted first, since nothing makes the host wait before it reads.
		if err := accepted(); err != nil {
			return err
		}
		return serve(w, &localSource{home.Reader().Served(), &s.moved}, func(m message) (bool, error) {
			if m.Op == opProgress {
				if s.Progress != nil {
					s.Progress(uint64(m.Offset), uint64(m.Size))
				}
				return false, nil
			}
			if transfer = m.Transfer; transfer == nil && m.Error == "" {
				return true, fault.Refused("%s runs only dsm upload-pack, so it can be read but not pushed to", a.text)
			}
			// A host that asks for a flag which it was sent runs a forced command.
			if slices.ContainsFunc(flags, func(flag string) bool { return strings.Contains(m.Hint, flag) }) {
				m.Hint = "the host ignores the pusher's flags: " + forcedAdvice(strings.Join(flags, " "))
			}
			return true, m.err(a.text)
		})
	})
	return transfer, err
}

func consentFlags(c mirror.Consent) (flags []string) {
	for kind, given := range map[string]bool{mirror.RemovalErasure: c.Erasures, mirror.RemovalTruncation: c.Truncations, mirror.RemovalPrune: c.Prunes} {
		if given {
			flags = append(flags, flagFor(kind))
		}
	}
	slices.Sort(flags)
	return flags
}

func flagFor(removalKind string) string { return "--apply-" + removalKind + "s" }

func forcedAdvice(flags string) string {
	return "add " + flags + " to its forced dsm receive-pack, in authorized_keys"
}

// Remedy says how a removal that a transfer with some consent did not apply can be.
func Remedy(removal mirror.Removal, given mirror.Consent) string {
	flag := flagFor(removal.Kind)
	if slices.Contains(consentFlags(given), flag) {
		return "the host ignores the pusher's flags, and keeps them until you " + forcedAdvice(flag)
	}
	return "the copy keeps them until you pass " + flag
}

// ErasureRemedy says how a place that was pushed to comes to destroy erased bodies.
func ErasureRemedy(url string) string {
	flag := flagFor(mirror.RemovalErasure)
	remedy := "dsm push " + flag + " " + url
	if a, err := parseAddress(url); err == nil && a.scheme == overSSH {
		remedy += " (if the host forces a command, that must have the flag)"
	}
	return remedy
}

// ReceivePack is the far side of a push over SSH. It verifies what it takes, and
// tells the pusher the outcome; its error is only about the connection.
func ReceivePack(ctx context.Context, dir string, apply mirror.Consent, in io.Reader, out io.Writer) error {
	s := newSession(ctx, Options{})
	source := &wireSource{w: newWire(ctx, in, out), moved: &s.moved}
	source.w.greet()
	s.Apply, s.Progress = apply, func(done, total uint64) {
		_ = source.tell(message{Op: opProgress, Offset: int64(done), Size: int64(total)}) // the next read reports
	}
	done := message{Op: opDone}
	a, err := diskAddress(dir)
	if err == nil {
		err = s.open(readfs.New("the pushed repository", source), func(origin *store.Store) (err error) {
			done.Transfer, err = s.receive(a.path, origin, func() error { return nil })
			return err
		})
	}
	done.fail(err)
	return source.w.hostsError(source.tell(done))
}
