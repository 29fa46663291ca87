package daryl

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strconv"
	"strings"

	"github.com/dsmlog/dsm/internal/base/canon"
	"github.com/dsmlog/dsm/internal/base/input"
	"github.com/dsmlog/dsm/verdict"
)

const (
	sealRegistry = "seals/seal_registry.jsonl"
	maxMarkSize  = 64 << 10

	truncationAccepted = "truncation_accepted"
)

// mark is a claim, by a pin or a seal, that the chain held a given entry.
type mark struct {
	file string
	hash []byte // as JSON
	// count is the place of that entry, from 1, and 0 if the mark does not say.
	count uint64
	// unreadable says why the file is no mark.
	unreadable error

	// found is the place at which the scan met the hash, or 0.
	found uint64
}

func parseMark(file string, text []byte) (m *mark, shard string) {
	m = &mark{file: file}
	members, err := new(canon.Encoder).Members(input.TrimMark(text))
	if err != nil {
		m.unreadable = err
		return m, ""
	}
	if m.hash = member(members, "last_hash"); len(canon.Unquote(m.hash)) == 0 {
		m.unreadable = errors.New("it has no last_hash")
	}
	if count := member(members, "entry_count"); count != nil && !bytes.Equal(count, null) {
		if m.count, err = strconv.ParseUint(string(count), 10, 64); err != nil || m.count == 0 {
			m.unreadable = fmt.Errorf("its entry_count is %.40s", count)
		}
	}
	return m, string(canon.Unquote(member(members, "shard_id")))
}

func (m *mark) see(hash []byte, at uint64) {
	if m.found == 0 && bytes.Equal(hash, m.hash) {
		m.found = at
	}
}

// holds reports whether the chain has the entry, and as many before it as the
// mark counts. More is no loss: Daryl counts from 1 again if a pin lacks a count.
func (m *mark) holds() bool { return m.found > 0 && m.found >= m.count }

// contradiction says how a chain of total entries fails the mark, or is "".
func (m *mark) contradiction(what string, total uint64) string {
	switch {
	case m.holds():
		return ""
	case m.found > 0:
		return fmt.Sprintf("the %s counts %d entries, but the one it names is number %d", what, m.count, m.found)
	case total < m.count:
		return fmt.Sprintf("the %s counts %d entries, but only %d are left", what, m.count, total)
	}
	return fmt.Sprintf("the %s names the entry %.80s, which is not in the chain", what, m.hash)
}

// pin returns the shard's pin, or nil if it has none.
func (s *shard) pin() (*mark, error) {
	name := integrityDir + "/" + s.id + pinSuffix
	file, err := s.dir.open(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	text, err := io.ReadAll(io.LimitReader(file, maxMarkSize+1))
	pin, owner := parseMark(name, text)
	if len(text) > maxMarkSize {
		pin.unreadable = fmt.Errorf("it is larger than the limit of %d KiB", maxMarkSize>>10)
	} else if owner != "" && owner != s.id {
		pin.unreadable = fmt.Errorf("it belongs to the shard %.140q", owner)
	}
	return pin, err
}

// seals returns the first seal of each shard, which is the one Daryl checks.
// The registry is not part of any chain, so a line that cannot be read is a note.
func (d *Dir) seals(report *verdict.Report) (map[string]*mark, error) {
	seals := map[string]*mark{}
	file, err := d.open(sealRegistry)
	if errors.Is(err, fs.ErrNotExist) {
		return seals, nil
	} else if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	for reader, noted := input.NewLines(file, maxMarkSize), false; ; {
		line, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return seals, nil
		} else if err != nil {
			return nil, fmt.Errorf("reading %s: %w", sealRegistry, err)
		}
		switch seal, shard := parseMark(sealRegistry, line); {
		case seal.unreadable == nil && seals[shard] == nil:
			seals[shard] = seal
		case seal.unreadable != nil && !noted:
			noted = true
			report.Notes = append(report.Notes, verdict.Finding{
				Code: "seal_unreadable", Message: "a seal was passed over: " + seal.unreadable.Error(),
				File: sealRegistry, Line: int64(reader.Number()),
			})
		}
	}
}

// reconcileNotes returns, by shard, a note for each file that Daryl's reconcile
// left when it met a chain that contradicted its pin.
func (d *Dir) reconcileNotes() (map[string][]verdict.Finding, error) {
	names, err := d.find(integrityDir, "Z.json") // each name ends in a time
	notes := map[string][]verdict.Finding{}
	for _, name := range names {
		file, stem := integrityDir+"/"+name+"Z.json", strings.TrimSuffix(name, path.Ext(name))
		if id, ok := strings.CutSuffix(stem, "_last_hash.quarantine"); ok {
			notes[id] = append(notes[id], verdict.Finding{
				Code: truncationAccepted, Message: "Daryl was told to accept a loss of entries, and set this pin aside", File: file,
			})
		} else if id, ok := strings.CutSuffix(stem, "_divergence"); ok {
			notes[id] = append(notes[id], verdict.Finding{
				Code: "divergence_reported", Message: "Daryl once found that this shard contradicted its pin", File: file,
			})
		}
	}
	return notes, err
}
