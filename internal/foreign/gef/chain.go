package gef

import (
	"crypto/sha256"
	"encoding/hex"
	"hash/maphash"
	"slices"
	"strings"
	"time"

	"github.com/dsmlog/dsm/keys"
)

// linkage applies the rules that span records, in file order. After a defect it
// takes up the thread again, so that one defect gives one violation.
type linkage struct {
	Options
	report *Report

	// last is the newest record whose signature holds, if started.
	started bool
	last    struct {
		sequence             uint64
		hash                 [sha256.Size]byte
		signer               keys.Public
		agent, session, kind string
		dialect              Dialect
		time                 time.Time
	}
	// skipped counts the lines since then. Each may have been the next record.
	skipped uint64

	// The lines where each was first used. An id is kept as a 128-bit hash under
	// random seeds, so that its length costs no memory.
	nonces map[[16]byte]int64
	ids    map[[2]uint64]int64
	seeds  [2]maphash.Seed
}

func newChain(report *Report, o Options) *linkage {
	return &linkage{
		Options: o, report: report,
		nonces: map[[16]byte]int64{}, ids: map[[2]uint64]int64{},
		seeds: [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()},
	}
}

func (c *linkage) add(r *record) {
	problem := r.flaw
	if problem == nil && !r.authentic {
		problem = flawf(invalidSignature, "the signature does not fit the record and its key %s", r.signer)
	}
	if problem != nil {
		c.report.violate(r, problem)
		c.report.count(r, c.Filter, false)
		c.skipped++
		return
	}
	if !c.started {
		c.report.Dialect = r.dialect
	}
	for _, problem := range [...]*flaw{c.checkSigner(r), c.checkPlace(r), c.checkWriter(r)} {
		if problem != nil {
			c.report.violate(r, problem)
		}
	}
	c.warn(r)
	c.advance(r)
	c.report.count(r, c.Filter, c.accepts(r.signer))
}

// accepts reports whether a key may sign: one that the caller named, or else the first.
func (c *linkage) accepts(signer keys.Public) bool {
	if len(c.Keys) > 0 {
		return slices.Contains(c.Keys, signer)
	}
	return c.anySigner || len(c.report.Signers) == 0 || c.report.Signers[0] == signer
}

func (c *linkage) checkSigner(r *record) *flaw {
	switch {
	case c.started && r.signer == c.last.signer, c.accepts(r.signer):
		return nil
	case len(c.Keys) > 0:
		return flawf(untrustedKey, "signed by %s, which no --key names", r.signer)
	}
	return flawf(mixedSigner, "the signer changes from %s to %s; if both keys are yours, name each with --key", c.last.signer, r.signer)
}

func (c *linkage) checkPlace(r *record) *flaw {
	var next uint64
	if c.started {
		next = c.last.sequence + 1
	}
	repeated := c.checkUnique(r)
	switch {
	case r.sequence < next:
		return flawf(sequenceOrder, "sequence %d comes after %d: a record was repeated or moved", r.sequence, c.last.sequence)
	case r.sequence > next+c.skipped:
		return flawf(sequenceGap, "sequence %d stands where %d should: records are missing or were moved", r.sequence, next)
	case r.sequence == next && r.previous != c.last.hash:
		return flawf(chainBreak, "causal_hash is %x, but the record before gives %x", r.previous, c.last.hash)
	}
	return repeated
}

func (c *linkage) checkUnique(r *record) *flaw {
	if line, used := c.nonces[r.nonce]; used {
		return flawf(schema, "the nonce of line %d is used again", line)
	}
	c.nonces[r.nonce] = r.line
	id := [2]uint64{maphash.Bytes(c.seeds[0], r.id), maphash.Bytes(c.seeds[1], r.id)}
	if line, used := c.ids[id]; used {
		return flawf(schema, "the record_id of line %d is used again", line)
	}
	c.ids[id] = r.line
	return nil
}

func (c *linkage) checkWriter(r *record) *flaw {
	switch {
	case !c.started:
	case r.dialect != c.last.dialect:
		return flawf(schema, "the dialect changes from %s to %s", c.last.dialect, r.dialect)
	case string(r.agent) != c.last.agent && !c.MixedAgents:
		return flawf(mixedAgent, "agent_id changes from %.80q to %.80q; if that is meant, pass --allow-mixed-agents", c.last.agent, r.agent)
	case string(r.session) != c.last.session:
		return flawf(mixedSession, "session_id changes from %.80q to %.80q", c.last.session, r.session)
	}
	return nil
}

func (c *linkage) warn(r *record) {
	if r.rounded != nil {
		c.report.warn(r, "rounded_number", "the signature covers only the double nearest to %.60s, so its last digits could have been changed", r.rounded)
	}
	if !c.started {
		return
	}
	if r.time.Before(c.last.time) {
		c.report.warn(r, "clock_stepped_back", "the timestamp %s is earlier than the one before", r.timestamp)
	}
	if strings.EqualFold(r.kind, "genesis") {
		c.report.warn(r, "later_genesis", "a genesis record that is not the first record")
	}
	if c.last.kind == "INTERRUPTED" {
		c.report.warn(r, "after_interruption", "the ledger goes on after an INTERRUPTED record")
	}
}

func (c *linkage) advance(r *record) {
	report, last := c.report, &c.last
	if (!c.started || r.signer != last.signer) && len(report.Signers) < maxListed && !slices.Contains(report.Signers, r.signer) {
		report.Signers = append(report.Signers, r.signer)
	}
	if last.agent != string(r.agent) || last.session != string(r.session) {
		last.agent, last.session = string(r.agent), string(r.session)
	}
	last.sequence, last.hash, last.signer = r.sequence, r.hash, r.signer
	last.kind, last.dialect, last.time = r.kind, r.dialect, r.time
	c.started, c.skipped = true, 0
	if c.Head != nil && *c.Head == r.hash {
		report.KnownHeadSequence = new(r.sequence)
	}
	if report.ViolationCount == 0 {
		report.Verified++
		report.boundary, report.headLink = r.hash, r.previous
	}
}

// finish applies the rules that need the whole ledger.
func (c *linkage) finish() {
	report := c.report
	if report.OriginalCount == 0 {
		report.violate(nil, flawf(emptyLedger, "the file holds no record"))
	} else if c.Head != nil && report.KnownHeadSequence == nil {
		report.violate(nil, flawf(headMismatch, "no record has the chain hash %x: the ledger was cut short or rewritten, or is another one", *c.Head))
	}
	if c.started {
		report.HeadHash, report.HeadSequence = new(hex.EncodeToString(c.last.hash[:])), new(c.last.sequence)
	}
	report.summarize(c.Options)
}
