package mcp

import (
	"encoding/base64"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/dsmlog/dsm/internal/base/endpoint"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/input"
	"github.com/dsmlog/dsm/internal/base/jsonx"
)

// Remote is a server at a URL.
type Remote struct {
	// url is where requests go, and shown all that is recorded of it.
	url, shown string
	header     http.Header
	http       http.Client
	// Secrets are what the URL and the headers hold, as NAME=VALUE, for a redactor to learn.
	Secrets []string
}

// NewRemote takes headers as "Name: value", where ${NAME} stands for a variable, or as
// @FILE for a file with one on each line. No error shows a value.
func NewRemote(address string, headers []string, caFile string) (*Remote, error) {
	r := &Remote{header: http.Header{}, http: http.Client{CheckRedirect: endpoint.NoRedirect}}
	address, err := r.expand(address)
	if err != nil {
		return nil, err
	}
	u, err := url.Parse(address)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" {
		return nil, fault.Invalid("--url must be an http or https URL")
	}
	r.url, r.shown = address, (&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path}).String()
	if password, given := u.User.Password(); given {
		r.hide(password)
	}
	for name, values := range u.Query() {
		if namesSecret(name) {
			r.hide(values...)
		}
	}
	for _, given := range headers {
		lines := []string{given}
		if path, isFile := strings.CutPrefix(given, "@"); isFile {
			if lines, err = input.ParseFile(strings.NewReader(""), path, 1<<20, func(text []byte) ([]string, error) { return strings.Split(string(text), "\n"), nil }); err != nil {
				return nil, err
			}
			lines = slices.DeleteFunc(lines, func(line string) bool { return strings.TrimSpace(line) == "" || line[0] == '#' })
		}
		for _, line := range lines {
			if err := r.addHeader(line); err != nil {
				return nil, err
			}
		}
	}
	if len(r.Secrets) > 0 && !endpoint.IsPrivate(u) {
		return nil, fault.Invalid("a secret would reach %s in the clear", u.Host).WithHint("use https")
	}
	r.http.Transport, err = endpoint.Transport(u, caFile)
	return r, err
}

func (r *Remote) addHeader(line string) error {
	name, value, found := strings.Cut(strings.TrimSpace(line), ":")
	if !found || name == "" || strings.ContainsFunc(name, func(c rune) bool { return c <= ' ' || c > '~' || strings.ContainsRune(`"(),/;<=>?@[\]{}`, c) }) {
		return fault.Invalid("a header must have the form 'Name: value', or be @FILE")
	}
	value, err := r.expand(strings.TrimSpace(value))
	if err != nil {
		return err
	} else if strings.ContainsFunc(value, func(c rune) bool { return c < ' ' && c != '\t' || c == 0x7f }) {
		return fault.Invalid("the header %s has a line break or another control character", name)
	}
	if r.header.Add(name, value); namesSecret(name) {
		for _, part := range strings.Split(value, ";") { // of a cookie
			_, assigned, _ := strings.Cut(part, "=")
			r.hide(assigned, part[strings.LastIndexByte(part, ' ')+1:])
		}
	}
	return nil
}

// expand takes whatever comes from a variable for a secret.
func (r *Remote) expand(text string) (string, error) {
	var out strings.Builder
	for {
		before, rest, opens := strings.Cut(text, "${")
		name, after, closes := strings.Cut(rest, "}")
		if !opens || !closes {
			return out.String() + text, nil
		}
		value := strings.TrimSpace(os.Getenv(name))
		if value == "" {
			return "", fault.Invalid("the variable %.80q is not set", name)
		} else if !strings.Contains(value, "://") { // a URL's own secrets are found once it is parsed
			r.hide(value[strings.LastIndexByte(value, ' ')+1:])
		}
		out.WriteString(before + value)
		text = after
	}
}

func (r *Remote) hide(values ...string) {
	for _, value := range values {
		r.Secrets = append(r.Secrets, "SECRET="+value)
	}
}

func namesSecret(name string) bool {
	return slices.ContainsFunc([]string{"auth", "cookie", "credential", "key", "pass", "secret", "sig", "token"}, func(word string) bool {
		return strings.Contains(strings.ToLower(name), word)
	})
}

// mirror is an argument that its tool's schema wants in a header too.
type mirror struct {
	header string
	path   []string
}

func mirrorsOf(schema []byte, path []string) (mirrors []mirror) {
	if name := jsonx.Text(schema, "x-mcp-header"); name != "" && len(path) > 0 {
		mirrors = append(mirrors, mirror{"Mcp-Param-" + name, path})
	}
	if len(path) < 32 {
		_ = jsonx.Members(jsonx.Member(schema, "properties"), func(name, inner []byte) { // it may have none
			mirrors = append(mirrors, mirrorsOf(inner, append(slices.Clip(path), string(name)))...)
		})
	}
	return mirrors
}

// addRouting repeats parts of a message in the headers, as a revision with no sessions requires.
func (x *exchange) addRouting(header http.Header) {
	header.Set(revisionHeader, x.revision)
	header.Set("Mcp-Method", x.method)
	member := map[string]string{methodCall: "name", "prompts/get": "name", "resources/read": "uri"}[x.method]
	if strings.HasPrefix(x.method, "tasks/") {
		member = "taskId"
	}
	name := jsonx.Text(x.params, member)
	if member != "" && name != "" {
		header.Set("Mcp-Name", headerValue(name))
	}
	if x.method != methodCall {
		return
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, m := range x.mirrored[name] {
		value := x.arguments
		for _, step := range m.path {
			value = jsonx.Member(value, step)
		}
		if text, isText := jsonx.String(value); isText {
			header.Set(m.header, headerValue(text))
		} else if _, err := strconv.ParseFloat(string(value), 64); err == nil || string(value) == "true" || string(value) == "false" {
			header.Set(m.header, string(value))
		}
	}
}

// headerValue encodes text that a header would not carry as it is.
func headerValue(text string) string {
	const opens, closes = "=?base64?", "?="
	if strings.ContainsFunc(text, func(c rune) bool { return c < ' ' || c > '~' }) || text != strings.TrimSpace(text) || strings.HasPrefix(text, opens) && strings.HasSuffix(text, closes) {
		return opens + base64.StdEncoding.EncodeToString([]byte(text)) + closes
	}
	return text
}
