// Package bundle writes and checks what an auditor is handed: one tar file with
// the journal, every entry of some shards, the chosen bodies, a report and a text
// on how to check it, all under one signed list of files.
package bundle

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/engine/archive"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
)

// A bundle's own files. The rest are those of a repository.
const (
	manifestFile  = "bundle.json"
	reportFile    = "report.html"
	readmeFile    = "README.txt"
	listFile      = "SHA256SUMS"
	signatureFile = "SHA256SUMS.sig"
)

var kind = archive.Kind{Noun: "bundle", Own: []string{manifestFile, reportFile, readmeFile, listFile, signatureFile}, Anchors: true}

// manifest says who made a bundle and what it holds.
type manifest struct {
	Created time.Time   `json:"created"`
	Signer  keys.Public `json:"signer"`
	Session string      `json:"session_id,omitempty"`
	Since   time.Time   `json:"since,omitzero"`
	Until   time.Time   `json:"until,omitzero"`
	// Ends has the journal too. A pruned shard is there by its tombstone alone, with no mark.
	Ends map[string]*journal.Mark `json:"shards"`
}

func parseManifest(text []byte) (m manifest, err error) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&m); err != nil {
		return m, err
	}
	for name := range m.Ends {
		if err := objects.CheckShardName(name); err != nil {
			return m, err
		}
	}
	if m.Signer.IsZero() || m.Ends[journal.Shard] == nil || len(m.Ends) < 2 {
		return m, errors.New("it must name a signer, the journal and a shard")
	}
	return m, nil
}

func (m *manifest) chosen() chain.Query {
	return chain.Query{Session: m.Session, Since: m.Since, Until: m.Until}
}

// names returns the shards, without the journal.
func (m *manifest) names() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(m.Ends)), func(name string) bool { return name == journal.Shard })
}

// list is the SHA-256 of each file but itself and its signature.
type list map[string]objects.ID

// encode returns the list as sha256sum prints it.
func (l list) encode() (text []byte) {
	for _, name := range slices.Sorted(maps.Keys(l)) {
		sum := l[name]
		text = fmt.Appendf(text, "%x  %s\n", sum[:], name)
	}
	return text
}

// parseList accepts only what encode writes, so that sha256sum reads the same.
func parseList(text []byte) (list, error) {
	l := list{}
	for line := range bytes.Lines(text) {
		digest, name, _ := bytes.Cut(bytes.TrimSuffix(line, []byte("\n")), []byte("  "))
		sum, err := objects.ParseID(string(digest))
		if err != nil {
			return nil, err
		}
		l[string(name)] = sum
	}
	if !bytes.Equal(l.encode(), text) {
		return nil, errors.New("its lines are not each a hash and a name, in order of name")
	}
	return l, nil
}

// signed returns the message for a list. Its first line keeps the signature from
// counting as any other kind.
func signed(list []byte) []byte { return append([]byte("dsm bundle v1\n"), list...) }
