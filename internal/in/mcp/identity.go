package mcp

import (
	"cmp"
	"fmt"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/in/wrap"
	"github.com/dsmlog/dsm/objects"
)

// identity says which server a proxy stands before, since a tool's name and a
// task's ID mean something only within one.
type identity struct {
	// name is the user's for it, or else its own once it has told that.
	name string
	// command is a hash of its command line.
	command string
}

// newIdentity leaves the secrets out of the hash, from which they could be guessed.
func newIdentity(recorder *record.Recorder, name string, argv []string) identity {
	return identity{name, shortHash(jsonx.Member(recorder.Redact(wrap.Describe(argv)), "argv"))}
}

func shortHash(data []byte) string {
	sum := objects.Sum(data)
	return fmt.Sprintf("%x", sum[:12])
}

// learn takes the server's name from a result. The first stays, so that a rule
// holds for the whole run.
func (id *identity) learn(result []byte, handshake bool) {
	if id.name != "" {
		return
	}
	id.name = jsonx.Text(jsonx.Member(jsonx.Member(result, "_meta"), "io.modelcontextprotocol/serverInfo"), "name")
	if handshake {
		id.name = cmp.Or(jsonx.Text(jsonx.Member(result, "serverInfo"), "name"), id.name)
	}
}

// json is the member "mcp" of an intent's metadata.
func (id identity) json() []byte {
	return jsonx.Object{}.WithText("server", id.name).WithText("command", id.command)
}

// recall returns the call of an earlier run of this server that paused under a handle,
// or nil. The same command line counts before the same name, which two servers may share.
func (t *tracker) recall(handle string) (namesake *record.Earlier) {
	for earlier := range t.recorder.PausedUnder(handle) {
		server := jsonx.Member(earlier.Intent.Metadata, "mcp")
		name := jsonx.Text(server, "server")
		switch {
		case name != "" && t.server.name != "" && name != t.server.name:
		case jsonx.Text(server, "command") == t.server.command:
			return earlier
		case namesake == nil && name != "" && name == t.server.name:
			namesake = earlier
		}
	}
	return namesake
}
