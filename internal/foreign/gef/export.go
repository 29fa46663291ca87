package gef

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/dsmlog/dsm/internal/base/canon"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
)

// Signing says how [Export] signs a new ledger.
type Signing struct {
	// Anew asks for one even if the shard is an imported ledger.
	Anew bool
	// Dialect is Spec if empty.
	Dialect Dialect
	// Key is called only if there is something to sign.
	Key func() (*keys.Private, error)
}

// Exported is the outcome of [Export].
type Exported struct {
	verify.Visited
	// Restored means that nothing was signed, and the rest is not set.
	Restored bool
	// AsText counts the values that went out as JSON text, to stay exact.
	AsText uint64
	Key    keys.Public
	Head   [sha256.Size]byte
}

// Export writes a shard as a ledger: the one that it was imported from if it is
// that and nothing else, or a new one. The output is void if it fails.
func Export(ctx context.Context, r verify.Source, shard string, signing Signing, w io.Writer) (Exported, error) {
	if !signing.Anew {
		if whole, err := restorable(r, shard); err != nil {
			return Exported{}, err
		} else if whole {
			n, err := restore(ctx, r, shard, w)
			return Exported{Visited: n, Restored: true}, err
		}
	}
	key, err := signing.Key()
	if err != nil {
		return Exported{}, err
	}
	return sign(ctx, r, shard, key, cmp.Or(signing.Dialect, Spec), w)
}

// restorable reports whether a shard is an imported ledger, whole, and nothing else.
func restorable(r verify.Source, shard string) (whole bool, err error) {
	for record, err := range r.Log(shard, chain.Query{NewestFirst: true}) {
		if whole = err == nil && isImported(record); !whole {
			return false, err
		}
	}
	return whole, nil
}

// restore writes the ledger that a shard was imported from, byte for byte, and verifies both.
func restore(ctx context.Context, r verify.Source, shard string, w io.Writer) (n verify.Visited, err error) {
	in, out := io.Pipe()
	var writing sync.WaitGroup
	var writeErr error
	writing.Go(func() {
		both := io.MultiWriter(w, out)
		n, writeErr = verify.Each(ctx, r, shard, func(record *objects.Record) error {
			_, err := io.WriteString(both, record.Original)
			return err
		})
		_ = out.Close()
	})
	// The signers were judged on import, and the shard's signature stands for that.
	report, err := verifyStream(ctx, in, Options{MixedAgents: true, anySigner: true})
	_ = in.CloseWithError(err)
	writing.Wait()
	if err = cmp.Or(writeErr, err); err == nil && (!report.Valid || report.Verified != n.Entries) {
		err = fault.Damaged("the originals in shard %s do not make a valid ledger", shard).WithHint("sign a new one with --dialect spec")
	}
	return n, err
}

// sign writes a shard as a new ledger: a genesis record, then a record for each
// entry. The bytes depend only on the entries and the key, so a later export
// extends an earlier one.
func sign(ctx context.Context, r verify.Source, shard string, key *keys.Private, dialect Dialect, w io.Writer) (Exported, error) {
	// GuardClaw's parser recurses, and Python's stack is short.
	const safeDepth = 200
	e := emitter{w: w, key: key, dialect: dialect, parser: newParser(), probe: canon.Encoder{Style: dialect.style(), MaxDepth: safeDepth}}
	n, err := verify.Each(ctx, r, shard, e.entry)
	if err == nil && n.Entries == 0 {
		err = fault.NotFound("shard %s has no entry to export", shard)
	}
	e.Visited, e.Key = n, key.Public()
	return e.Exported, err
}

type emitter struct {
	Exported
	w        io.Writer
	key      *keys.Private
	dialect  Dialect
	parser   *parser
	probe    canon.Encoder
	session  string
	sequence uint64
}

func (e *emitter) entry(r *objects.Record) error {
	if e.sequence == 0 {
		e.session = r.ID.String()
		if err := e.emit("genesis", r, fmt.Appendf(nil, `{"exported_by":"dsm","shard":%s}`, jsonx.Quote(nil, r.Shard))); err != nil {
			return err
		}
	}
	kind := r.Type
	if kind == "genesis" || kind == "interrupted" || kind != strings.ToLower(kind) || e.spell(kind) == "" {
		kind = "execution"
	}
	return e.emit(kind, r, e.payload(r))
}

func (e *emitter) spell(kind string) string {
	if e.dialect == Release08 {
		kind = strings.ToUpper(kind)
	}
	return e.dialect.recordType([]byte(kind))
}

func (e *emitter) payload(r *objects.Record) []byte {
	out := r.Entry.AppendJSON(fmt.Appendf(nil, `{"id":"%s","entry":`, r.ID))
	if r.Withheld {
		return append(out, `,"withheld":true}`...)
	} else if r.Erased {
		return append(out, `,"erased":true}`...)
	}
	out = e.appendExact(e.appendExact(out, "content", r.Content), "metadata", r.Metadata)
	if r.Encoding != "" {
		out = jsonx.Quote(append(out, `,"encoding":`...), r.Encoding)
	}
	if len(r.Blobs) > 0 {
		out = append(out, `,"blobs":[`...)
		for _, blob := range r.Blobs {
			out = fmt.Appendf(out, `{"id":"%s","name":%s,"size":%d},`, blob.ID, jsonx.Quote(nil, blob.Name), blob.Size)
		}
		out[len(out)-1] = ']'
	}
	return append(out, '}')
}

// appendExact adds a member. If signing would round or reject its value, the
// member is NAME_json instead, and holds the JSON text as a string.
func (e *emitter) appendExact(dst []byte, name string, value []byte) []byte {
	if len(value) == 0 {
		return dst
	}
	if _, err := e.probe.Append(dst, value); err == nil && e.probe.Rounded == nil {
		return fmt.Appendf(dst, `,"%s":%s`, name, value)
	}
	e.AsText++
	return jsonx.Quote(fmt.Appendf(dst, `,"%s_json":`, name), value)
}

func (e *emitter) emit(kind string, r *objects.Record, payload []byte) error {
	// An entry's ID is salted, so what derives from it is as good as random.
	seed := sha256.Sum256(append([]byte("dsm gef "+kind), r.ID[:]...))
	nonce, id := seed[:16], seed[16:]
	id[6], id[8] = id[6]&0x0f|0x40, id[8]&0x3f|0x80 // UUID version 4
	line := fmt.Appendf(nil, `{"agent_id":%s,"causal_hash":"%x","gef_version":"%s","nonce":"%x","payload":%s,`+
		`"record_id":"gef-%x-%x-%x-%x-%x","record_type":"%s","sequence":%d,%s,"signer_public_key":"%s"}`,
		jsonx.Quote(nil, r.Shard), e.Head, version, nonce, payload,
		id[:4], id[4:6], id[6:8], id[8:10], id[10:], e.spell(kind), e.sequence, e.sessionAndTime(r.Time.UTC()), e.key.Public())
	signed, err := e.parser.spell(e.dialect, line)
	if err != nil {
		return fmt.Errorf("entry %s: %w", r.ID, err)
	}
	line = fmt.Appendf(line[:len(line)-1], `,"signature":"%s"}`+"\n", base64.RawURLEncoding.EncodeToString(e.key.Sign(signed)))
	if len(line) > maxLine {
		return fault.Invalid("entry %s makes a line past the limit of %d MiB", r.ID, maxLine>>20).WithHint("use --format jsonl")
	}
	e.Head, e.sequence = sha256.Sum256(signed), e.sequence+1
	e.parser.out = signed[:0]
	_, err = e.w.Write(line)
	return err
}

func (e *emitter) sessionAndTime(t time.Time) string {
	if e.dialect == Release08 {
		return fmt.Sprintf(`"session_id":"%s","timestamp":"%s"`, e.session, t.Format("2006-01-02T15:04:05.000000-07:00"))
	}
	return fmt.Sprintf(`"timestamp":"%s"`, t.Format(specTime))
}
