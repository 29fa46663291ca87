package local

import (
	"crypto/rand"
	"os"
	"path/filepath"
)

// IndexSecretName is the file, in [Dir], of the secret that seals this user's index.
const IndexSecretName = "index-secret"

// IndexSecret returns that secret, or nil if there is none and none is, or can be, made.
// Losing it costs only time, so it is not synced, and of two made at once one stays.
func IndexSecret(create bool) []byte {
	const size = 32
	dir, err := Dir()
	if err != nil {
		return nil
	}
	name := filepath.Join(dir, IndexSecretName)
	secret := readSmall(name)
	if len(secret) != size && create && os.MkdirAll(dir, 0o700) == nil {
		secret = make([]byte, size)
		_, _ = rand.Read(secret)  // never fails
		_ = replace(name, secret) // reading it back tells
		secret = readSmall(name)
	}
	if len(secret) != size {
		return nil
	}
	return secret
}

// Fingerprint returns what tells a file from a copy and, except on Windows, from
// itself before a change, whatever its times are set to. It is "" if there is no file.
func Fingerprint(name string) string { return fingerprintOf(name) }
