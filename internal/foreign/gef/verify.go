package gef

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/readfs"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/keys"
)

// Options hold what the verifier knows from outside the ledger.
type Options struct {
	// Keys are the keys that may sign. With none, only the first record's may.
	Keys []keys.Public
	// Head is a chain hash that one of the records must have.
	Head *[sha256.Size]byte
	// MixedAgents lets agent_id change within the ledger.
	MixedAgents bool
	Filter      Filter

	anySigner bool
}

// Verify checks a ledger file, a bundle, or the directory that a GuardClaw
// writer appends to. Damage goes in the report. An error means no verdict.
func Verify(ctx context.Context, path string, o Options) (*Report, error) {
	return verifyPath(ctx, path, o, io.Discard)
}

// verifyPath also copies the ledger's bytes, as it checks them, to witness.
func verifyPath(ctx context.Context, path string, o Options, witness io.Writer) (*Report, error) {
	started := time.Now()
	name, isBundle, err := locate(path)
	if err != nil {
		return nil, err
	}
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	digests, in := newDigests(), bufio.NewReader(file)
	if isBundle {
		witness = io.MultiWriter(witness, digests)
	} else if err := refuseOtherKinds(name, in); err != nil {
		return nil, err
	}
	report, err := verifyStream(ctx, io.TeeReader(in, witness), o)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	if isBundle {
		if err := checkBundle(path, report, digests); err != nil {
			return nil, err
		}
	}
	seconds := max(time.Since(started), time.Microsecond).Seconds()
	report.Ledger, report.FileMB = name, math.Round(float64(report.size)/(1<<20)*100)/100
	report.Seconds, report.Rate = math.Round(seconds*1000)/1000, int64(float64(report.OriginalCount)/seconds)
	return report, nil
}

// refuseOtherKinds keeps a sound file of another kind from being called an invalid ledger.
func refuseOtherKinds(name string, in *bufio.Reader) error {
	start, _ := in.Peek(readfs.TarHeaderSize) // a shorter file has been peeked at whole
	switch kind := http.DetectContentType(start); {
	case readfs.IsTar(start):
		return fault.Invalid("%s is a tar file, which must be read in place", name).WithHint("save it, and name the file")
	case kind == "application/x-gzip" || kind == "application/zip":
		return fault.Invalid("%s is compressed", name).WithHint("decompress it, and name the ledger, bundle or archive inside")
	case strings.HasPrefix(kind, "text/html"):
		return fault.Invalid("%s is a web page, which cannot be verified on its own", name).WithHint("name the bundle that it came in")
	}
	for schema, command := range map[string]string{"dsm.receipt.": "receipt", "dsm.attestation.": "attest", "dsm.dispatch.": "dispatch"} {
		if bytes.HasPrefix(start, []byte(`{"schema_version":"`+schema)) {
			return fault.Invalid("%s is no ledger", name).WithHint("check it with: dsm %s verify %s", command, text.Shell(name))
		}
	}
	return nil
}

// IsDir reports whether path is a bundle, even a gutted one, or a writer's directory.
func IsDir(path string) bool {
	name, _, err := locate(path)
	return err == nil && name != path || isNamedBundle(path)
}

func isNamedBundle(path string) bool { return filepath.Ext(filepath.Clean(path)) == ".gcbundle" }

// locate returns the ledger file that a path stands for.
func locate(path string) (name string, isBundle bool, err error) {
	info, err := os.Stat(path)
	if err != nil || !info.IsDir() {
		return path, false, err
	}
	for _, base := range []string{bundleLedger, "ledger.jsonl"} {
		name = filepath.Join(path, base)
		if disk.IsFile(name) {
			return name, base == bundleLedger, nil
		}
		if isNamedBundle(path) {
			break // a bundle must not pass for a bare ledger
		}
	}
	return "", false, fault.Invalid("the directory %s holds no GEF ledger: want a bundle's %s or a writer's ledger.jsonl", path, bundleLedger).
		WithHint("a dsm repository is named with --data-dir")
}

func verifyStream(ctx context.Context, in io.Reader, o Options) (*Report, error) {
	report := newReport()
	rules := newChain(report, o)
	err := scan(ctx, in, (*chunk).check, func(c *chunk) error {
		report.size += int64(len(c.text))
		for i := range c.records {
			rules.add(&c.records[i])
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	rules.finish()
	return report, nil
}
