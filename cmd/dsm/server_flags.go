package main

import (
	"cmp"
	"errors"
	"os"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/in/batch"
	"github.com/dsmlog/dsm/internal/in/client"
)

// serverFlags are embedded by the commands that can write through a collector.
type serverFlags struct {
	Server    string `placeholder:"URL" nonempty:"" help:"Write through the collector at this URL or unix:PATH. Default: $$DSM_SERVER, unless --data-dir is given."`
	TokenFile string `placeholder:"FILE" nonempty:"" help:"The file with the collector's token. Default: $$DSM_TOKEN, else the file in $$DSM_TOKEN_FILE."`
	CAFile    string `name:"ca-file" placeholder:"FILE" nonempty:"" help:"Also trust the authorities in this PEM file. Default: $$DSM_CA_FILE."`
}

// settings has no server if the command works on a repository.
func (f *serverFlags) settings(e *env) client.Settings {
	settings := client.Settings{Server: f.Server, TokenFile: f.TokenFile, CAFile: f.CAFile}.OrEnvironment()
	if e.DataDir != "" {
		settings.Server = f.Server
	}
	return settings
}

// collector returns nil if none is named. With an error, one that is named still tells whether a policy binds.
func (f *serverFlags) collector(e *env, as string, watch bool) (*client.Client, error) {
	settings := f.settings(e)
	if settings.Server == "" {
		if f.TokenFile != "" {
			return nil, fault.Invalid("--token-file goes with --server or %s", client.ServerVariable)
		}
		return nil, nil
	}
	to, err := client.New(settings)
	switch {
	case e.DataDir != "":
		err = fault.Invalid("--server does not go with --data-dir")
	case as != "":
		err = fault.Invalid("--as does not go with a collector, which signs as the token's agent")
	case watch:
		err = fault.Invalid("--watch does not go with a collector, which enforces the policy that binds the token's agent")
	}
	return to, err
}

// explainToken says why there is no repository where a collector is named.
func (e *env) explainToken(err error) error {
	if errors.Is(err, fault.ErrNotFound) && e.hasOnlyServer() {
		return batch.ErrCannotRead
	}
	return err
}

func (e *env) hasOnlyServer() bool {
	return os.Getenv(client.ServerVariable) != "" && cmp.Or(e.DataDir, os.Getenv("DSM_DATA_DIR")) == ""
}
