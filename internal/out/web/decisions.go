package web

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/agent/trail"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/govern"
	"github.com/dsmlog/dsm/internal/out/draw"
	"github.com/dsmlog/dsm/memory"
	"github.com/dsmlog/dsm/repo"
)

type decisionsPage struct {
	*request
	Rows    []*row
	Pager   pager
	Held    []heldCall
	Rulings []ruling
	Kinds   []tab
	// Unread says why the held calls are not all known.
	Unread string
}

type heldCall struct {
	*govern.Held
	Asked draw.Value
}

type ruling struct {
	*govern.Decision
	Place, Why string
	Class      draw.Class
	Outcome    string
	Doubtful   bool
}

func (q *request) decisionList() (_ screen, err error) {
	p := decisionsPage{request: q}
	if p.Rows, p.Pager, err = q.listed(func(f *trail.Fact) bool { return f.Type == shape.TypeDecision }); err != nil {
		return screen{}, err
	}
	for _, r := range p.Rows {
		r.Href = link("decision", "id", r.Place())
	}
	err = p.readRulings()
	if slices.ContainsFunc(p.Rulings, func(r ruling) bool { return r.Class != draw.Succeeded }) || len(p.Rulings) >= perPage {
		p.readHeld()
	}
	return screen{template: "decisions", title: "Decisions", data: p}, err
}

// readRulings takes the latest decisions of each agent's policy.
func (p *decisionsPage) readRulings() error {
	onlyStopped := p.Get("show") == "stopped"
	for _, shard := range p.Verdict.Shards {
		if !strings.HasPrefix(shard.ID, govern.DecisionsPrefix) || shard.Pruned {
			continue
		}
		p.Kinds = []tab{{"All", p.With("show", ""), !onlyStopped}, {"Denied or held", p.With("show", "stopped"), onlyStopped}}
		taken := 0
		for r, err := range new(view.Doubts).Marked(p.source.Log(shard.ID, chain.Query{NewestFirst: true})) {
			if err = cmp.Or(err, p.ctx.Err()); err != nil {
				return err
			}
			d, err := govern.ParseDecision(r)
			if err != nil || onlyStopped && d.Verdict == govern.Allow {
				continue
			}
			one := ruling{Decision: d, Place: revOf(trail.Place{Shard: r.Shard, Seq: r.Seq}), Doubtful: !p.Stands(r.Shard, r.Seq)}
			one.Class, one.Outcome, one.Why = draw.Ruling(d)
			if p.Rulings, taken = append(p.Rulings, one), taken+1; taken == perPage {
				break
			}
		}
	}
	slices.SortStableFunc(p.Rulings, func(a, b ruling) int { return b.Time.Compare(a.Time) })
	p.Rulings = p.Rulings[:min(len(p.Rulings), perPage)]
	return nil
}

func (p *decisionsPage) readHeld() {
	waiting, err := remembered(p.state, "held", func() ([]*govern.Held, error) {
		rules, err := govern.Load(p.ctx, p.store, p.Given...)
		if err != nil {
			return nil, err
		}
		return rules.Waiting(p.ctx, p.store, "")
	})
	if err != nil {
		p.Unread = err.Error()
	}
	for _, held := range waiting[:min(len(waiting), draw.MaxRows)] {
		asked := held.Content
		if args := shape.ParseIntent(asked).Args; args != nil {
			asked = args
		}
		p.Held = append(p.Held, heldCall{held, draw.JSONValue(asked, stepLimit)})
	}
}

type decisionPage struct {
	*memory.Explanation
	Step  *draw.Step
	Graph *draw.Graph
}

// decision draws what "memory explain" finds.
func (q *request) decision() (screen, error) {
	r, err := q.resolve(q.Get("id"))
	if err != nil {
		return screen{}, err
	} else if r.Erased {
		return screen{location: link("entry", "id", q.Get("id"))}, nil
	}
	why, err := memory.Explain(q.ctx, (*repo.Repo)(q.store), r.ID.String(), memory.ExplainOptions{Shard: r.Shard, Depth: draw.MaxNodes, Keys: q.Given})
	if err != nil {
		return screen{}, err
	}
	p := decisionPage{why, draw.Pen{Limit: stepLimit, Linked: true}.Step(r, trail.GistOf(r)), q.graphOf(why)}
	q.Mark(p.Step)
	return screen{template: "decision", title: text.Shorten(why.Decision.Statement, 80), data: p}, nil
}

func (q *request) graphOf(why *memory.Explanation) *draw.Graph {
	g, nodes, records := new(draw.Graph), map[string]*draw.Node{}, map[string]memory.Record{why.Decision.Hash: why.Decision}
	for _, r := range slices.Concat(why.Facts, why.Hypotheses, why.Inferences, why.Decisions) {
		records[r.Hash] = r
	}
	cited := []string{why.Decision.Hash}
	nodes[cited[0]] = q.nodeOf(cited[0], why.Decision)
	for i := 0; i < len(cited); i++ {
		from, refs := nodes[cited[i]], slices.Clone(records[cited[i]].DependsOn)
		for _, source := range records[cited[i]].SourceRefs {
			refs = append(refs, source.Entry)
		}
		for _, ref := range refs {
			if nodes[ref] == nil && len(cited) == draw.MaxNodes {
				g.Beyond++
				continue
			} else if nodes[ref] == nil {
				nodes[ref], cited = q.nodeOf(ref, records[ref]), append(cited, ref)
			}
			if !slices.Contains(from.Supports, nodes[ref]) {
				from.Supports = append(from.Supports, nodes[ref])
			}
		}
		g.Nodes = append(g.Nodes, from)
	}
	g.LayOut()
	return g
}

// nodeOf draws a claim or, if that is zero, the entry that is cited.
func (q *request) nodeOf(ref string, claim memory.Record) *draw.Node {
	const limit = 400
	r, err := q.resolve(ref)
	if err != nil {
		return &draw.Node{Box: draw.Box{CSS: "absent"}, Kind: "Not found", Text: text.Shorten(ref, 40)}
	}
	s := draw.Pen{Limit: limit, Linked: true}.Step(r, trail.GistOf(r))
	q.Mark(s)
	n := &draw.Node{Box: draw.Box{CSS: "source"}, Kind: s.Title, Note: "cited", Text: s.Gist().Line(), Href: link("step", "id", s.Place())}
	if claim.Kind != "" {
		n.CSS, n.Note, n.Text = string(claim.Kind), "", text.Shorten(claim.Statement, limit)
	}
	if claim.Confidence != nil {
		n.Note = fmt.Sprintf("confidence %.4g", *claim.Confidence)
	}
	if s.Absent != "" {
		n.Text = "The content is " + s.Absent + "."
	}
	if s.Doubtful {
		n.CSS, n.Note = "doubtful", "not verified"
	}
	return n
}
