package anchortest

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"

	"github.com/dsmlog/dsm/internal/format/checkpoint"
	"github.com/dsmlog/dsm/internal/format/witness"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
	"github.com/dsmlog/dsm/keys"
)

// Witness is a running witness.
type Witness struct {
	Name, Key, URL string
	// Register gives it a log's verifier key.
	Register func(vkey string)
}

// Line returns the witness's line of a policy.
func (w *Witness) Line() string { return fmt.Sprintf("witness %s %s %s\n", w.Name, w.Key, w.URL) }

// StartWitness runs dsm's own witness for as long as the test.
func StartWitness(t testing.TB, name string) *Witness {
	t.Helper()
	state, err := witness.Init(t.TempDir(), name)
	storetest.Check(t, err)
	ctx, stop := context.WithCancel(context.Background())
	ready, ended := make(chan net.Addr, 1), make(chan error, 1)
	go func() {
		ended <- state.Serve(ctx, "127.0.0.1:0", func(address net.Addr) { ready <- address }, func(string) {})
		close(ready)
	}()
	t.Cleanup(func() {
		stop()
		storetest.Check(t, <-ended)
	})
	return &Witness{name, state.Key(), fmt.Sprint("http://", <-ready), func(vkey string) {
		key, err := checkpoint.ParseLogKey(vkey)
		storetest.Check(t, errors.Join(err, state.Add(key)))
	}}
}

// StartLitewitness runs the real litewitness for as long as the test.
func StartLitewitness(t testing.TB, name string) *Witness {
	t.Helper()
	server, control := testenv.Tool(t, "litewitness"), testenv.Tool(t, "witnessctl")
	public, private, err := ed25519.GenerateKey(nil)
	storetest.Check(t, err)
	sshKey, err := ssh.NewPublicKey(public)
	storetest.Check(t, err)
	database, address := filepath.Join(t.TempDir(), "w.db"), freeAddress(t)
	cmd := exec.Command(server, "-name", name, "-db", database, "-ssh-agent", serveKey(t, private), "-listen", address, "-key", ssh.FingerprintSHA256(sshKey))
	cmd.Stderr = t.Output()
	storetest.Check(t, cmd.Start())
	ended := make(chan struct{})
	go func() {
		_ = cmd.Wait() // it is killed
		close(ended)
	}()
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		<-ended
	})
	awaitListener(t, address, ended)
	return &Witness{name, checkpoint.WitnessKeyOf(name, keys.Public(public)), "http://" + address, func(vkey string) {
		origin, _, _ := strings.Cut(vkey, "+")
		_ = exec.Command(control, "add-log", "-db", database, "-origin", origin).Run() // it fails for a second key
		if out, err := exec.Command(control, "add-key", "-db", database, "-origin", origin, "-key", vkey).CombinedOutput(); err != nil {
			t.Fatalf("witnessctl: %v\n%s", err, out)
		}
	}}
}

// serveKey runs an SSH agent, from which litewitness takes its key, and returns its socket.
func serveKey(t testing.TB, key ed25519.PrivateKey) string {
	ring := agent.NewKeyring()
	storetest.Check(t, ring.Add(agent.AddedKey{PrivateKey: key}))
	dir, err := os.MkdirTemp("", "agent") // a test's own directory may be too long for a socket
	storetest.Check(t, err)
	listener, err := net.Listen("unix", filepath.Join(dir, "socket"))
	storetest.Check(t, err)
	t.Cleanup(func() { storetest.Check(t, errors.Join(listener.Close(), os.RemoveAll(dir))) })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() { _ = errors.Join(agent.ServeAgent(ring, conn), conn.Close()) }()
		}
	}()
	return listener.Addr().String()
}

func freeAddress(t testing.TB) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	storetest.Check(t, err)
	defer listener.Close()
	return listener.Addr().String()
}

func awaitListener(t testing.TB, address string, ended <-chan struct{}) {
	for {
		if conn, err := net.Dial("tcp", address); err == nil {
			storetest.Check(t, conn.Close())
			return
		}
		select {
		case <-ended:
			t.Fatal("litewitness ended before it listened")
		case <-time.After(10 * time.Millisecond):
		}
	}
}
