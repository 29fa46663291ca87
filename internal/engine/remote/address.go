package remote

import (
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"unicode"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
)

type scheme int

const (
	onDisk scheme = iota
	overSSH
	overHTTP
	inS3
)

// address is a parsed URL or path.
type address struct {
	scheme scheme
	// text is how it is stored and shown. It holds no secret.
	text string
	// host is what ssh is given, or the bucket.
	host, port string
	// path is a directory, or in a bucket a prefix that is empty or ends in a slash.
	path string
}

func parseAddress(text string) (address, error) {
	name, rest, isURL := strings.Cut(text, "://")
	switch {
	case text == "" || strings.ContainsFunc(text, unicode.IsControl):
		return address{}, fault.Invalid("an address cannot be empty or hold a control character")
	case isURL && strings.EqualFold(name, "s3"):
		return s3Address(rest)
	case isURL:
		return parseURL(text)
	case isSCP(text):
		return parseURL(scpToURL(text))
	}
	return diskAddress(text)
}

// isSCP follows git, for which HOST:PATH has a colon before any slash. A file that exists wins.
func isSCP(text string) bool {
	host, _, found := strings.Cut(text, ":")
	_, err := os.Stat(text)
	return found && host != "" && !strings.ContainsAny(host, `/\`) && filepath.VolumeName(text) == "" && err != nil
}

func scpToURL(text string) string {
	bracket := strings.Index(text, "]:") + 1 // an IPv6 address has colons of its own
	colon := bracket + strings.Index(text[bracket:], ":")
	dir := text[colon+1:]
	if dir != "" && dir[0] != '/' {
		if dir[0] != '~' {
			dir = "~/" + dir
		}
		dir = "/" + dir
	}
	return "ssh://" + text[:colon] + (&url.URL{Path: dir}).EscapedPath()
}

// parseURL never repeats its text in an error, since that may hold a password.
func parseURL(text string) (address, error) {
	u, err := url.Parse(text)
	if err != nil {
		return address{}, fault.Invalid("the address is not a valid URL")
	}
	if _, secret := u.User.Password(); secret || u.User != nil && u.Scheme != "ssh" || u.RawQuery != "" || u.Fragment != "" {
		return address{}, fault.Invalid("an address is stored and printed, so it cannot hold credentials, a query or a fragment").
			WithHint("for a private repository, use ssh:// or s3://")
	}
	switch {
	case u.Scheme == "file" && (u.Host == "" || u.Host == "localhost"):
		if drive := strings.TrimPrefix(u.Path, "/"); filepath.VolumeName(drive) != "" {
			return diskAddress(drive)
		}
		return diskAddress(u.Path)
	case (u.Scheme == "http" || u.Scheme == "https") && u.Hostname() != "":
		return address{scheme: overHTTP, text: strings.TrimRight(u.String(), "/")}, nil
	case u.Scheme == "ssh":
		a := address{scheme: overSSH, text: text, host: u.Hostname(), port: u.Port(), path: u.Path}
		if u.User != nil && a.host != "" {
			a.host = u.User.Username() + "@" + a.host
		}
		if strings.HasPrefix(a.path, "/~") {
			a.path = a.path[1:]
		}
		return sshAddress(a)
	}
	return address{}, fault.Invalid("dsm cannot reach that %s:// address", u.Scheme).
		WithHint("use a path, ssh://HOST/PATH, https://HOST/PATH or s3://BUCKET/PREFIX")
}

func sshAddress(a address) (address, error) {
	if _, name, _ := strings.Cut(a.host, "@"); a.host == "" || a.host[0] == '-' || strings.HasPrefix(name, "-") || a.path == "" {
		return a, fault.Invalid("an SSH address needs a path, and a host that does not start with a dash").WithHint("write ssh://HOST/PATH or HOST:PATH")
	}
	// ssh may hand these to a shell, as in a ProxyCommand.
	if strings.ContainsAny(a.host, "`$\"'\\;&|<>(){} ") || strings.ContainsFunc(a.host+a.path, unicode.IsControl) {
		return a, fault.Invalid("an SSH address cannot hold a control character, nor a shell's syntax in its user or host").
			WithHint("give such a user a Host of its own in your ssh configuration")
	}
	return a, nil
}

// s3Address takes the prefix as it is typed, as the AWS tools do.
func s3Address(rest string) (address, error) {
	bucket, prefix, _ := strings.Cut(rest, "/")
	if bucket == "" || strings.ContainsAny(bucket, "@: ?#") {
		return address{}, fault.Invalid("an S3 address is s3://BUCKET/PREFIX").
			WithHint("give credentials as for the AWS tools, and a server in AWS_ENDPOINT_URL")
	}
	if prefix = strings.Trim(prefix, "/"); prefix != "" {
		prefix += "/"
	}
	return address{scheme: inS3, text: strings.TrimSuffix("s3://"+bucket+"/"+prefix, "/"), host: bucket, path: prefix}, nil
}

// diskAddress takes a data directory, or the directory that holds one as .dsm.
func diskAddress(dir string) (address, error) {
	dir, err := disk.Abs(dir)
	if inner := filepath.Join(dir, ".dsm"); !holdsRepository(dir) && holdsRepository(inner) {
		dir = inner
	}
	return address{scheme: onDisk, text: dir, path: dir}, err
}

func holdsRepository(dir string) bool {
	info, err := os.Stat(filepath.Join(dir, chain.FormatFile))
	return err == nil && info.Mode().IsRegular()
}

// IsRepository reports whether text is a URL, or a path that holds a repository.
// HOST:PATH does not count, or a mistyped file name could start ssh.
func IsRepository(text string) bool {
	if strings.Contains(text, "://") {
		return true
	}
	a, err := diskAddress(text)
	return text != "" && err == nil && holdsRepository(a.path)
}
