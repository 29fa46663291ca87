package mcp

import (
	"bytes"
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"github.com/dsmlog/dsm/internal/base/jsonx"
)

// message is a JSON-RPC message. Its values are slices of the line.
type message struct {
	raw                       []byte
	method                    string
	id, params, result, error []byte
	// name and arguments are those of a tools/call, and extra its other params.
	name, arguments []byte
	extra           jsonx.Object
	// doubtful means that a peer might read its own members otherwise.
	doubtful bool
}

// frame is a line of the protocol: one message, or a batch of them.
type frame struct {
	messages []message
	batch    bool
	// doubtful means that some of it is not JSON-RPC, or that a peer might read
	// it otherwise than dsm has.
	doubtful bool
}

func parseFrame(line []byte) (f frame) {
	line = bytes.Trim(line, " \t\r\n")
	if len(line) == 0 {
		return f
	}
	// A server that reads lines as Python does would also split at a CR.
	f.doubtful, f.batch = bytes.IndexByte(line, '\r') >= 0, line[0] == '['
	members := []json.RawMessage{line}
	if f.batch {
		members = nil
		f.doubtful = json.Unmarshal(line, &members) != nil || f.doubtful
	}
	for _, raw := range members {
		m := message{raw: raw}
		var method []byte
		var own frame
		_, readable := own.pick(raw, false, []string{"method", "id", "params", "result", "error"}, &method, &m.id, &m.params, &m.result, &m.error)
		m.doubtful, f.doubtful = own.doubtful, f.doubtful || own.doubtful
		var named bool
		m.method, named = jsonx.String(method)
		m.id, m.error = jsonx.UnlessNull(m.id), jsonx.UnlessNull(m.error)
		if !readable || !named && (method != nil || m.id == nil) {
			f.doubtful = true
			continue
		}
		if m.method == methodCall && m.params != nil {
			m.extra, _ = f.pick(m.params, true, []string{"name", "arguments"}, &m.name, &m.arguments)
		}
		f.messages = append(f.messages, m)
	}
	return f
}

// pick sets values from the members with those names, and returns the others if
// asked to. Of two with one name it takes the last. Some parsers take the first
// and some ignore case, so either makes the frame doubtful.
func (f *frame) pick(object []byte, keep bool, names []string, values ...*[]byte) (others jsonx.Object, ok bool) {
	err := jsonx.Members(object, func(name, value []byte) {
		i := slices.IndexFunc(names, func(known string) bool { return strings.EqualFold(known, string(name)) })
		f.doubtful = f.doubtful || i >= 0 && (names[i] != string(name) || *values[i] != nil)
		if i >= 0 && names[i] == string(name) {
			*values[i] = value
		} else if keep {
			others = others.Add(string(name), value)
		}
	})
	f.doubtful = f.doubtful || err != nil
	return others, err == nil
}

// idKey returns the same text for two spellings of one ID, since a server may
// answer 1.0 with 1, or "\u00e9" with "é".
func idKey(id []byte) string {
	if text, isString := jsonx.String(id); isString {
		return `"` + text
	}
	if n, err := strconv.ParseFloat(string(id), 64); err == nil && bytes.ContainsAny(id, ".eE") {
		return strconv.FormatFloat(n, 'f', -1, 64)
	}
	return string(id)
}

// refusal returns the line that answers a frame which is not forwarded, or nil.
// A tool call fails as a tool would, because clients show that to the model.
func (f frame) refusal(reason string) []byte {
	why := jsonx.Quote(nil, reason)
	reply := func(id []byte, member, value string) []byte {
		return slices.Concat([]byte(`{"jsonrpc":"2.0","id":`), id, []byte(`,"`+member+`":`+value+`}`))
	}
	invalid := `{"code":-32600,"message":` + string(why) + `}`
	var replies [][]byte
	for _, m := range f.messages {
		switch {
		case m.id == nil || m.method == "":
		case m.method == methodCall:
			replies = append(replies, reply(m.id, "result", `{"resultType":"complete","content":[{"type":"text","text":`+string(why)+`}],"isError":true}`))
		default:
			replies = append(replies, reply(m.id, "error", invalid))
		}
	}
	switch {
	case len(f.messages) == 0:
		return append(reply([]byte("null"), "error", invalid), '\n')
	case len(replies) == 0:
		return nil
	case f.batch:
		return slices.Concat([]byte("["), bytes.Join(replies, []byte(",")), []byte("]\n"))
	}
	return append(replies[0], '\n')
}
