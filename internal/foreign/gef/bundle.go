package gef

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"hash"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/dsmlog/dsm/internal/base/canon"
	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/input"
	"github.com/dsmlog/dsm/internal/base/jsonx"
)

const (
	bundleLedger = "ledger.gef"
	maxManifest  = 1 << 20
)

// digests measures a ledger as it is, and with CRLF turned into LF: GuardClaw
// measures the second and, on Windows, writes the first.
type digests struct {
	raw, unix         hash.Hash
	rawSize, unixSize int
	heldCR            bool
}

func newDigests() *digests { return &digests{raw: sha256.New(), unix: sha256.New()} }

func (d *digests) Write(p []byte) (int, error) {
	d.raw.Write(p)
	d.rawSize += len(p)
	text := p
	if d.heldCR {
		text = append([]byte("\r"), p...)
	}
	text, d.heldCR = bytes.CutSuffix(text, []byte("\r"))
	text = bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))
	d.unix.Write(text)
	d.unixSize += len(text)
	return len(p), nil
}

// claim is a member of a bundle's unsigned files, with the JSON values that
// agree with the ledger.
type claim struct {
	name     string
	required bool
	agreeing []string
}

func quoted(texts ...string) (values []string) {
	for _, text := range texts {
		values = append(values, string(jsonx.Quote(nil, text)))
	}
	return values
}

// checkBundle fails a sound ledger that its bundle describes wrongly.
func checkBundle(dir string, r *Report, d *digests) error {
	if !r.Valid {
		return nil
	}
	count, agents := []string{strconv.FormatUint(r.OriginalCount, 10)}, quoted(r.whole.Agents...)
	heads := quoted(*r.HeadHash)
	if r.Dialect == Release08 {
		heads = append(heads, quoted(hex.EncodeToString(r.headLink[:]))...) // what its exporter calls the head
	}
	err := checkClaims(dir, "manifest.json", r, []claim{
		{"ledger_sha256", true, quoted(hex.EncodeToString(d.raw.Sum(nil)), hex.EncodeToString(d.unix.Sum(nil)))},
		{"ledger_size_bytes", true, []string{strconv.Itoa(d.rawSize), strconv.Itoa(d.unixSize)}},
		{"entry_count", true, count},
		{"verified_entry_count", false, count},
		{"total_entry_count", false, count},
		{"chain_head_hash", false, heads},
		{"chain_head_sequence", false, []string{strconv.FormatUint(*r.HeadSequence, 10)}},
		{"agent_id", false, agents},
		{"first_entry_at", false, quoted(*r.whole.FirstTimestamp)},
		{"last_entry_at", false, quoted(*r.whole.LastTimestamp)},
		{"ledger_file", false, quoted(bundleLedger)},
		{"integrity_status", false, quoted("FULL")},
	})
	if err != nil {
		return err
	}
	var signers []string
	for _, signer := range r.Signers {
		signers = append(signers, signer.String())
	}
	return checkClaims(dir, "public_key.json", r, []claim{
		{"public_key", true, quoted(signers...)},
		{"algorithm", false, quoted("Ed25519")},
		{"agent_id", false, agents},
	})
}

func checkClaims(dir, file string, r *Report, claims []claim) error {
	text, err := disk.ReadFile(disk.Dir(dir), file, maxManifest)
	if disk.Missing(err) {
		r.violate(nil, flawf(bundleMismatch, "%s is missing", filepath.Join(dir, file)))
		return nil
	} else if err != nil {
		return err
	}
	strict, err := canon.RFC8785.Append(nil, input.TrimMark(text))
	if err != nil {
		r.violate(nil, flawf(bundleMismatch, "%s: %v", file, err))
		return nil
	}
	for _, c := range claims {
		switch value := string(jsonx.Member(strict, c.name)); {
		case value == "" || value == "null":
			if c.required {
				r.violate(nil, flawf(bundleMismatch, "%s has no %s", file, c.name))
			}
		case !slices.Contains(c.agreeing, value):
			r.violate(nil, flawf(bundleMismatch, "%s gives %s as %.80s, but the ledger has %.80s", file, c.name, value, c.agreeing[0]))
		}
	}
	return nil
}
