package web

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/agent/trail"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/out/draw"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/repo"
	"github.com/dsmlog/dsm/trust"
	"github.com/dsmlog/dsm/verdict"
)

type entryPage struct {
	*request
	Record                           *objects.Record
	Step                             *draw.Step
	Content, Metadata, Line, RawBody draw.Value
	Signer                           journal.Key
	Previous, Next                   string
	// Witnessed and Timestamped are set if they reach this entry.
	Witnessed, Timestamped *verdict.Extent
	// Proof leads to a checkpoint. NoProof and NoReceipt say why there is none.
	Proof              *verify.Inclusion
	NoProof, NoReceipt string
}

func (q *request) entry() (screen, error) {
	const limit = 2 << 20
	r, err := q.resolve(q.Get("id"))
	if err != nil {
		return screen{}, err
	}
	p := entryPage{request: q, Record: r, Step: draw.Pen{Limit: limit, Linked: true}.Step(r, trail.GistOf(r)),
		Content: draw.JSONValue(r.Content, limit), Line: draw.TextValue(draw.Prose, string(r.Entry.AppendJSON(nil)), limit),
		RawBody: draw.TextValue(draw.Prose, string(r.RawBody), stepLimit)}
	if err := q.addResults(p.Step, r); err != nil {
		return screen{}, err
	}
	if q.Mark(p.Step); len(r.Metadata) > len("{}") {
		p.Metadata = draw.JSONValue(r.Metadata, limit)
	}
	if public, err := keys.ParsePublic(r.Key); err == nil {
		p.Signer, _ = q.History.State.Key(public)
	}
	if r.Seq > 0 {
		p.Previous = revOf(trail.Place{Shard: r.Shard, Seq: r.Seq - 1})
	}
	reaching := func(x *verdict.Extent) *verdict.Extent {
		if x == nil || r.Seq >= x.Entries || p.Step.Doubtful {
			return nil
		}
		return x
	}
	for _, shard := range q.Verdict.AllShards() {
		if shard.ID != r.Shard {
			continue
		}
		if p.Witnessed, p.Timestamped = reaching(shard.Witnessed), reaching(shard.Timestamped); r.Seq+1 < shard.Total {
			p.Next = revOf(trail.Place{Shard: r.Shard, Seq: r.Seq + 1})
		}
	}
	if p.Proof, err = q.prove(r); err != nil {
		p.NoProof = err.Error()
	} else if _, err := q.store.Signer(); err != nil {
		p.NoReceipt = "A receipt is signed, and none of this trail's keys is at hand."
	}
	return screen{template: "entryPage", title: p.Step.Place(), data: p}, nil
}

// addResults answers an intent's step. Its results are nearly always in its own session, which an index finds.
func (q *request) addResults(s *draw.Step, intent *objects.Record) error {
	if intent.Type != shape.TypeIntent {
		return nil
	}
	results := chain.Query{Types: []string{shape.TypeResult}, Match: func(r *objects.Record) bool {
		id, _ := shape.IntentOf(r)
		return id == intent.ID
	}}
	for _, results.Session = range slices.Compact([]string{intent.SessionID, ""}) {
		for _, shard := range q.Verdict.Shards { // which has a shard before its successors
			if trail.HistoryOf(shard.ID) != trail.HistoryOf(intent.Shard) || view.CompareShards(shard.ID, intent.Shard) < 0 || shard.Pruned || shard.Total == 0 {
				continue
			} else if results.From = 0; shard.ID == intent.Shard {
				results.From = intent.Seq
			}
			for r, err := range new(view.Doubts).Marked(q.source.Log(shard.ID, results)) {
				if err != nil {
					return err
				}
				draw.Pen{Limit: stepLimit, Linked: true}.Answer(s, r)
			}
		}
		if len(s.Results) > 0 {
			break
		}
	}
	return nil
}

// prove uses a checkpoint that is there, since the viewer makes none.
func (q *request) prove(r *objects.Record) (*verify.Inclusion, error) {
	if !q.Stands(r.Shard, r.Seq) || r.Unverified != "" {
		return nil, fault.Damaged("the entry is not verified")
	}
	return q.store.Reader().Prove(q.ctx, revOf(trail.Place{Shard: r.Shard, Seq: r.Seq}), verify.Believed{}, func() error {
		return fault.Refused("no checkpoint covers it yet, and the viewer writes none: run dsm checkpoint, then reload")
	})
}

func downloadOf(name string, data []byte) screen {
	return screen{file: &download{name, int64(len(data)), io.NopCloser(bytes.NewReader(data))}}
}

func (q *request) receipt() (screen, error) {
	r, err := q.resolve(q.Get("id"))
	if err == nil {
		_, err = q.prove(r)
	}
	if err != nil {
		return screen{}, err
	}
	receipt, err := trust.IssueReceipt(q.ctx, (*repo.Repo)(q.store), r.ID.String(), trust.ReceiptOptions{})
	return downloadOf(fmt.Sprintf("receipt-%s.json", r.ID.Short()), receipt), err
}

// downloadName says of a file that does not verify that it does not, since it leaves its page behind.
func (q *request) downloadName(r *objects.Record, name string) string {
	if !q.Stands(r.Shard, r.Seq) || r.Unverified != "" {
		return "NOT-VERIFIED-" + name
	}
	return name
}

// raw gives the bytes that were hashed.
func (q *request) raw() (screen, error) {
	r, err := q.resolve(q.Get("id"))
	switch {
	case err != nil:
		return screen{}, err
	case q.Get("part") != "body":
		return downloadOf(q.downloadName(r, "entry-"+r.ID.Short()+".json"), r.Entry.AppendJSON(nil)), nil
	case r.Erased:
		return screen{}, fault.NotFound("the entry's content is %s", trail.Absence(r))
	}
	return downloadOf(q.downloadName(r, "body-"+r.ID.Short()+".json"), r.RawBody), nil
}

func (q *request) attachment() (screen, error) {
	r, err := q.resolve(q.Get("entry"))
	if err != nil {
		return screen{}, err
	}
	at := slices.IndexFunc(r.Blobs, func(blob objects.Blob) bool { return blob.ID.String() == q.Get("id") })
	if at < 0 {
		return screen{}, fault.NotFound("the entry has no such attachment")
	}
	name := text.Line(text.Clip(path.Base("/"+strings.ReplaceAll(r.Blobs[at].Name, `\`, "/")), 120))
	content, size, err := q.store.Reader().OpenBlob(r.Blobs[at].ID)
	return screen{file: &download{q.downloadName(r, cmp.Or(strings.TrimLeft(name, "./"), "attachment")), size, content}}, err
}

type integrityPage struct {
	*request
	Evidence    draw.Evidence
	Lost        []draw.Loss
	Pager       pager
	Checkpoints []verify.AnchorInfo
	// Unread says why the checkpoints could not all be read.
	Unread string
}

func (q *request) integrity() (screen, error) {
	const maxCheckpoints = 20
	p, lost := integrityPage{request: q, Evidence: q.EvidenceOf(q.Verdict.AllShards())}, q.Losses()
	slices.Reverse(lost)
	p.Lost, p.Pager = paged(q, lost, len(lost))
	for i, loss := range p.Lost {
		if len(loss.Entries) > 0 {
			p.Lost[i].Href = link("step", "id", revOf(trail.Place{Shard: loss.Shard, Seq: loss.Entries[0].First}))
		}
	}
	if q.store != nil {
		for anchor, err := range q.store.Reader().Anchors() {
			if errors.Is(err, fault.ErrDamaged) {
				p.Unread = err.Error()
			} else if err != nil {
				return screen{}, err
			}
			if err != nil || len(p.Checkpoints) == maxCheckpoints {
				break
			}
			p.Checkpoints = append(p.Checkpoints, anchor.Info())
		}
	}
	return screen{template: "integrity", title: "Integrity", data: p}, nil
}
