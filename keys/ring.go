package keys

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
)

// Ring is a directory of private keys. It lies outside any repository, so that
// a copy of a repository never holds a secret.
type Ring struct{ dir string }

// NewRing returns the ring in dir.
func NewRing(dir string) Ring { return Ring{dir} }

// DefaultRing returns the ring in $DSM_KEY_DIR, or else in dsm/keys under the
// user's configuration directory.
func DefaultRing() (Ring, error) {
	if dir := os.Getenv("DSM_KEY_DIR"); dir != "" {
		return Ring{dir}, nil
	}
	config, err := os.UserConfigDir()
	if err != nil {
		return Ring{}, fault.Invalid("no place for private keys: %w", err).WithHint("set DSM_KEY_DIR")
	}
	return Ring{filepath.Join(config, "dsm", "keys")}, nil
}

// Path returns the file that holds, or would hold, a key.
func (r Ring) Path(key Public) string { return filepath.Join(r.dir, key.String()+".pem") }

// Save stores a key durably, readable by its owner alone.
func (r Ring) Save(key *Private) error {
	if err := disk.MakeRoot(r.dir, 0o700); err != nil {
		return fmt.Errorf("saving the private key: %w", err)
	}
	file, err := os.CreateTemp(r.dir, ".new-*")
	if err != nil {
		return fmt.Errorf("saving the private key: %w", err)
	}
	_, err = file.Write(key.PEM())
	if err = errors.Join(err, file.Sync(), file.Close()); err == nil {
		err = os.Rename(file.Name(), r.Path(key.Public()))
	}
	if err != nil {
		return fmt.Errorf("saving the private key: %w", errors.Join(err, os.Remove(file.Name())))
	}
	return disk.SyncRoot(r.dir)
}

// Load returns a key's private half. If the ring lacks it, the error matches
// fs.ErrNotExist.
func (r Ring) Load(key Public) (*Private, error) {
	text, err := os.ReadFile(r.Path(key))
	if err != nil {
		return nil, err
	}
	private, err := ParsePEM(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", r.Path(key), err)
	}
	if private.Public() != key {
		return nil, fault.Invalid("%s holds another key, %s", r.Path(key), private.Public())
	}
	return private, nil
}
