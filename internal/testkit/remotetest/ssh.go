package remotetest

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
)

// SSH starts OpenSSH's server for the current user, with keys of its own. It
// returns its HOST:PORT, and the environment variables with which dsm logs in and
// runs a build of this tree. forced, if set, holds the only arguments that dsm may get.
func SSH(t testing.TB, forced string) (address string, env map[string]string) {
	t.Helper()
	sshd, ssh, keygen := testenv.Tool(t, "sshd"), testenv.Tool(t, "ssh"), testenv.Tool(t, "ssh-keygen")
	dir, dsm := t.TempDir(), testenv.Binary(t)
	file := func(name string) string { return filepath.Join(dir, name) }
	for _, name := range []string{"host", "user"} {
		storetest.Check(t, exec.Command(keygen, "-q", "-t", "ed25519", "-N", "", "-f", file(name)).Run())
	}
	hostKey, err := os.ReadFile(file("host.pub"))
	storetest.Check(t, err)
	server := fmt.Sprintf("HostKey %q\nAuthorizedKeysFile %q\nSetEnv \"HOME=%s\"\nStrictModes no\nPasswordAuthentication no\nKbdInteractiveAuthentication no\n"+
		"PermitUserRC no\nDisableForwarding yes\nUseDNS no\nLogLevel ERROR\n", file("host"), file("user.pub"), dir)
	if forced != "" {
		server += fmt.Sprintf("ForceCommand '%s' %s\n", dsm, forced)
	}
	client := fmt.Sprintf("IdentityFile %q\nUserKnownHostsFile %q\nGlobalKnownHostsFile /dev/null\nHostKeyAlias test\nIdentitiesOnly yes\n"+
		"IdentityAgent none\nBatchMode yes\nKexAlgorithms curve25519-sha256\n", file("user"), file("known_hosts"))
	for name, text := range map[string]string{"sshd_config": server, "ssh_config": client, "known_hosts": "test " + string(hostKey)} {
		storetest.Check(t, os.WriteFile(file(name), []byte(text), 0o600))
	}

	// As under inetd, each connection gets a server of its own.
	var servers sync.WaitGroup
	t.Cleanup(servers.Wait)
	listener := Listen(t)
	servers.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			servers.Go(func() {
				socket, err := conn.(*net.TCPConn).File()
				if _ = conn.Close(); err != nil {
					t.Error(err)
					return
				}
				defer socket.Close()
				cmd := exec.CommandContext(t.Context(), sshd, "-i", "-f", file("sshd_config"), "-E", file("sshd.log"))
				cmd.Stdin, cmd.Stdout = socket, socket
				_ = cmd.Run() // it fails whenever the client hangs up
			})
		}
	})
	t.Cleanup(func() {
		if log, _ := os.ReadFile(file("sshd.log")); t.Failed() {
			t.Logf("sshd: %s", log)
		}
	})
	return listener.Addr().String(), map[string]string{"DSM_SSH_COMMAND": fmt.Sprintf("'%s' -F '%s'", ssh, file("ssh_config")), "DSM_SSH_DSM": "'" + dsm + "'"}
}
