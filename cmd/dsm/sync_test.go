package main

import (
	"context"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/dsmlog/dsm/internal/testkit/remotetest"
)

func init() {
	// s3rm PREFIX deletes objects, as whoever controls the bucket could.
	scriptCommands["s3rm"] = positive(1, func(ts *testscript.TestScript, args []string) {
		ts.Check(remotetest.Empty(context.Background(), ts.Getenv("AWS_ENDPOINT_URL"), args[0]))
	})
}

// runWithServer runs a script of testdata/scripts/servers with more variables.
func runWithServer(t *testing.T, name string, vars map[string]string) {
	testscript.Run(t, testscript.Params{
		Files: []string{filepath.Join("..", "..", "testdata", "scripts", "servers", name+".txtar")},
		Cmds:  scriptCommands, RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			for name, value := range vars {
				env.Setenv(name, value)
			}
			web := httptest.NewServer(http.FileServer(http.Dir(env.WorkDir)))
			env.Defer(web.Close)
			env.Setenv("WEB", web.URL)
			return isolate(env)
		},
	})
}

func TestScriptWithS3(t *testing.T) {
	t.Parallel()
	runWithServer(t, "s3", remotetest.S3(t))
}

func TestScriptWithSSH(t *testing.T) {
	t.Parallel()
	address, vars := remotetest.SSH(t, "")
	vars["HOST"] = address
	runWithServer(t, "ssh", vars)
}

func TestScriptWithWebServer(t *testing.T) {
	t.Parallel()
	runWithServer(t, "web", nil)
}
