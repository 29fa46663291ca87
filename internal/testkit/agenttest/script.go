package agenttest

import (
	"context"
	"net/http"
	"os/exec"
	"time"

	"github.com/dsmlog/dsm/internal/testkit/testenv"
)

// Isolated is [Project.Try] in a network namespace that has only loopback, for an agent
// that the test brings. There a server answers at $SERVER_URL, in HTTP/1 and HTTP/2.
func (p *Project) Isolated(script string, server http.Handler) Output {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.t.Context(), turnTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, "bash", "-ec", script)
	cmd.Dir, cmd.Env, cmd.WaitDelay = p.Dir, append(p.environment(), "SERVER_URL="+modelURL), 5*time.Second
	return p.collect(cmd, func() error {
		listener, err := startIsolated(cmd)
		if err != nil {
			testenv.Missing(p.t, "a network namespace ("+err.Error()+")")
		}
		s := &http.Server{Handler: server, Protocols: new(http.Protocols)}
		s.Protocols.SetHTTP1(true)
		s.Protocols.SetUnencryptedHTTP2(true)
		defer s.Close()
		go func() { _ = s.Serve(listener) }() // ends with Close
		return cmd.Wait()
	})
}
