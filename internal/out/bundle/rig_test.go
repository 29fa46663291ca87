package bundle

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/dsmlog/dsm/internal/base/readfs"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/out/report"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pack"
	"github.com/dsmlog/dsm/verdict"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

var start = time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC)

// rig is a repository whose shard "log" has 12 entries, an hour apart and in
// several packs. Those at even seqs are of the session "open", and the others
// of "closed". Everything in their bodies starts with OPEN or CLOSED.
type rig struct {
	*storetest.Repo
	t     testing.TB
	s     *store.Store
	admin *keys.Private
	// hidden is the ID of what the session "closed" attaches, and its aka.
	hidden objects.ID
}

func newRig(t testing.TB) *rig {
	r := &rig{Repo: storetest.New(t), t: t}
	r.s = r.Open(t)
	t.Cleanup(func() { _ = r.s.Close() })
	r.admin = must(r.s.Signer())
	for seq := range 12 {
		session := []string{"open", "closed"}[seq%2]
		mark := strings.ToUpper(session)
		blob := must(r.s.PutBlob(mark+"-name", strings.NewReader(mark+"-attached")))
		body := must(store.Marshal(map[string]any{"action": mark + "-action", "args": fmt.Sprint(mark, "-", seq), "statement": mark + "-statement"}, map[string]string{"k": mark + "-metadata"}))
		if body.Blobs, body.Original = []objects.Blob{blob}, mark+"-original"; session == "closed" {
			r.hidden, body.Aka = blob.ID, blob.ID.String()
		}
		kind := []string{"intent", "decision", "gap"}[seq%3]
		must(r.s.Append("log", store.Event{Type: kind, SessionID: session, Time: start.Add(time.Duration(seq) * time.Hour), Body: body}))
	}
	return r
}

func (r *rig) write(options report.Options) ([]byte, error) {
	var out bytes.Buffer
	options.Now = start
	_, err := Write(r.t.Context(), &out, r.s, options)
	return out.Bytes(), err
}

func (r *rig) bundle(options report.Options) members {
	r.t.Helper()
	data, err := r.write(options)
	storetest.Check(r.t, err)
	return unpack(data)
}

func (r *rig) verify(m members) *verdict.Report {
	r.t.Helper()
	v, err := verifyBytes(r.t, m.pack(), verify.Options{Keys: []keys.Public{r.Root}})
	storetest.Check(r.t, err)
	return v
}

func verifyBytes(t testing.TB, data []byte, options verify.Options) (*verdict.Report, error) {
	name := filepath.Join(t.TempDir(), "bundle.tar")
	storetest.Check(t, os.WriteFile(name, data, 0o600))
	f, err := Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return f.Verify(t.Context(), options)
}

// members are the files of a tar file.
type members map[string][]byte

func unpack(data []byte) members {
	m := members{}
	for in := tar.NewReader(bytes.NewReader(data)); ; {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			return m
		}
		m[must(header, err).Name] = must(io.ReadAll(in))
	}
}

func (m members) names() []string { return slices.Sorted(maps.Keys(m)) }

func (m members) pack() []byte {
	var data bytes.Buffer
	out := readfs.NewTarWriter(&data, start)
	for _, name := range m.names() {
		must(0, chain.FileWriter(out.Add).Bytes(name, m[name]))
	}
	must(0, out.Close())
	return data.Bytes()
}

// with returns a copy with one file changed, or removed if data is nil.
func (m members) with(name string, data []byte) members {
	changed := maps.Clone(m)
	if changed[name] = data; data == nil {
		delete(changed, name)
	}
	return changed
}

func (m members) replace(name, old, replacement string) members {
	if !bytes.Contains(m[name], []byte(old)) {
		panic(name + " does not hold " + old)
	}
	return m.with(name, bytes.Replace(m[name], []byte(old), []byte(replacement), 1))
}

// relisted returns a copy whose list fits its files.
func (m members) relisted() members {
	l := list{}
	for name, data := range m.with(listFile, nil).with(signatureFile, nil) {
		l[name] = objects.Sum(data)
	}
	return m.with(listFile, l.encode())
}

// signedBy returns the copy that the holder of a key could make.
func (m members) signedBy(key *keys.Private) members {
	m = m.replace(manifestFile, must(parseManifest(m[manifestFile])).Signer.String(), key.Public().String()).relisted()
	return m.with(signatureFile, key.Sign(signed(m[listFile])))
}

// withLines returns a copy whose packs of "log" have edited lines, and sound checksums.
func (m members) withLines(edit func(line []byte) []byte) members {
	for _, name := range m.names() {
		if !strings.HasPrefix(name, "packs/log/") {
			continue
		}
		var stored []byte
		in := pack.NewReader(bytes.NewReader(m[name]), int64(len(m[name])))
		for offset := int64(0); offset < in.Size(); {
			block := must(in.Block(offset))
			contents := pack.Contents{First: block.First, Count: block.Count, Signatures: block.Signatures}
			for line := range bytes.Lines(must(block.Lines(nil))) {
				contents.Lines = append(contents.Lines, edit(line)...)
			}
			stored, offset = contents.Encode(stored, true), offset+block.Size
		}
		m = m.with(name, stored)
	}
	return m
}

func (m members) extract(t testing.TB) string {
	dir := t.TempDir()
	for name, data := range m {
		storetest.Check(t, os.MkdirAll(filepath.Join(dir, filepath.Dir(name)), 0o700))
		storetest.Check(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
	}
	return dir
}

func codes(v *verdict.Report) (found []string) {
	findings := v.Findings
	for _, shard := range v.Shards {
		findings = append(findings, shard.Findings...)
	}
	for _, f := range findings {
		found = append(found, f.Code)
	}
	return found
}

func mustFail(t testing.TB, v *verdict.Report, status verdict.Status, code string) {
	t.Helper()
	if v.Status != status || !slices.Contains(codes(v), code) {
		t.Errorf("got %s with %v, want %s with %s", v.Status, codes(v), status, code)
	}
}
