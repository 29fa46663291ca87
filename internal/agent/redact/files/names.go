package files

import (
	"path"
	"path/filepath"
	"strings"

	"github.com/dsmlog/dsm/internal/base/text"
)

const (
	secretFiles text.WordList = " .envrc .netrc _netrc .pgpass .npmrc .yarnrc.yml .pypirc .my.cnf .git-credentials .dockercfg .s3cfg " +
		".boto .htpasswd .dev.vars kubeconfig auth.json wp-config.php "
	secretExtensions text.WordList = " .env .pem .key .ppk .p8 .tfvars .secret .token "
	// sourceExtensions tell token.go from token.txt.
	sourceExtensions text.WordList = " .go .py .js .jsx .ts .tsx .rs .rb .c .h .java .php .md .html .mjs .cjs .cc .cpp .hpp .cs .kt " +
		".swift .scala .dart .ex .lua .vue .svelte .css .scss .sql .proto .rst "
)

// HoldsSecrets reports whether files with such a name are made to hold secrets.
func HoldsSecrets(name string, isSecretName func(string) bool) bool {
	name = filepath.ToSlash(name)
	base, extension := path.Base(name), path.Ext(name)
	switch {
	case sourceExtensions.Has([]byte(extension)) && base != "wp-config.php":
		return false
	case strings.HasPrefix(base, ".env"), strings.HasPrefix(base, "id_"), secretFiles.Has([]byte(base)), secretExtensions.Has([]byte(extension)):
		return true
	}
	for _, part := range [...]string{".kube/config", ".docker/config.json", "gh/hosts.yml", "/secrets/", ".ssh/"} {
		if strings.Contains(name, part) {
			return true
		}
	}
	return isSecretName(base) || extension != "" && isSecretName(strings.TrimSuffix(base, extension))
}

// IsPublic knows the public half of a key by its name.
func IsPublic(name string) bool { return strings.HasSuffix(name, ".pub") }

// IsWithheld reports whether one of the user's globs matches a run of the parts of a
// file's path: its name, a folder above it, or several of them.
func (f *Finder) IsWithheld(name string) bool {
	if len(f.Globs) == 0 {
		return false
	}
	if located := f.Locate(name); located != "" && (strings.ContainsAny(name, `./\`) || exists(located)) {
		name = located
	}
	parts := strings.Split(filepath.ToSlash(name), "/")
	for _, glob := range f.Globs {
		glob = strings.TrimPrefix(path.Clean(filepath.ToSlash(glob)), "**/")
		for n, i := strings.Count(glob, "/")+1, 0; i+n <= len(parts); i++ {
			if matches, _ := path.Match(glob, strings.Join(parts[i:i+n], "/")); matches {
				return true
			}
		}
	}
	return false
}
