package remote

import (
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
)

const (
	manifestKey    = "dsm.manifest"
	manifestSchema = "dsm.manifest.v1"
	dataFolder     = "dsm.data/"
	anchorsFolder  = chain.AnchorsDir + "/"
	probeFolder    = "probe/"

	maxManifest = 256 << 20
	// partSize keeps each write far under S3's limit of 5 GB, and is what a cut upload loses.
	partSize = 16 << 20
)

// manifest is the one object of a repository in S3 that is ever overwritten.
type manifest struct {
	Schema string `json:"schema_version"`
	// Generation counts the pushes.
	Generation uint64                  `json:"generation"`
	Files      map[string]manifestFile `json:"files"`
}

// manifestFile is a small file itself, or else where a pack, index or blob is.
type manifestFile struct {
	Text string `json:"text,omitempty"`
	Size int64  `json:"size,omitempty"`
	// Generation is that of the push that wrote it, and Digest the start of its SHA-256.
	Generation uint64 `json:"generation,omitempty"`
	Digest     string `json:"digest,omitempty"`
}

// key returns the object, under dataFolder, that holds the byte at offset.
func (f manifestFile) key(name string, offset int64) string {
	return fmt.Sprintf("%s.%d.%s.%d", name, f.Generation, f.Digest, offset/partSize)
}

// parseKey returns the file and the push that an object under dataFolder belongs to.
func parseKey(key string) (name string, f manifestFile, ok bool) {
	fields := strings.Split(key, ".")
	if len(fields) < 4 {
		return "", f, false
	}
	name, fields = strings.Join(fields[:len(fields)-3], "."), fields[len(fields)-3:]
	generation, err := strconv.ParseUint(fields[0], 10, 63)
	return name, manifestFile{Generation: generation, Digest: fields[1]}, err == nil && (isBulk(name) || strings.HasPrefix(name, probeFolder))
}

// isBulk reports whether a file has an object of its own.
func isBulk(name string) bool {
	return (strings.HasPrefix(name, chain.PacksDir+"/") || strings.HasPrefix(name, chain.BlobsDir+"/")) && strings.Count(name, "/") == 2
}

// isProof reports whether a file is the proof of a conflict, which lies beside the
// manifest so that the bucket's owner can move it away.
func isProof(name string) bool { return path.Dir(name) == chain.ConflictsDir }

func parseManifest(text []byte) (*manifest, error) {
	m := new(manifest)
	err := json.Unmarshal(text, m)
	if strings.HasPrefix(m.Schema, "dsm.manifest.") && m.Schema != manifestSchema {
		return nil, fault.Unsupported("it is a %.40q", m.Schema).WithHint("use a newer dsm")
	} else if err != nil || m.Schema != manifestSchema || m.Generation == 0 || m.Generation >= 1<<53 {
		return nil, fault.Damaged("it is not a manifest")
	}
	for name, f := range m.Files {
		parts := strings.Split(name, "/")
		if slices.ContainsFunc(parts, func(part string) bool { return !isPlainName(part) }) || len(parts) > 3 ||
			f.Size < 0 || f.Generation > m.Generation || isBulk(name) != isPlainName(f.Digest) || strings.Contains(f.Digest, ".") {
			return nil, fault.Damaged("it lists %.200q, which is no file of a repository", name)
		}
	}
	return m, nil
}
