package trust

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/repo"
)

const maxHops = 16

type dispatch struct {
	header
	ID        string      `json:"dispatch_id"`
	Agent     string      `json:"dispatcher_agent_id"`
	Shard     string      `json:"shard_id"`
	EntryHash objects.ID  `json:"dispatcher_entry_hash"`
	Target    string      `json:"target_agent_id"`
	TargetKey keys.Public `json:"target_key,omitzero"`
	// Task is a string even if it holds JSON, whose numbers RFC 8785 would round.
	Task string `json:"task_params"`
}

// route wraps a dispatch, or the hop before.
type route struct {
	header
	Router   string         `json:"router_id"`
	Dispatch jsontext.Value `json:"dispatch"`
}

// answer is how a receipt or an attestation names the dispatch that it answers.
type answer struct {
	DispatchHash string `json:"dispatch_hash,omitempty"`
	RoutingHash  string `json:"routing_hash,omitempty"`
}

// DispatchOptions says what is asked, and of whom.
type DispatchOptions struct {
	// Target is the name of the agent whose receipt will answer.
	Target string
	// TargetKey, if set, must sign that receipt, or its checkpoint if the issuer
	// wrote the entry.
	TargetKey keys.Public
	// Task is any text, kept exactly.
	Task string
}

// Dispatch verifies the entry that rev names, and returns a signed request that
// binds it to a task and a target.
func Dispatch(ctx context.Context, r *repo.Repo, rev string, options DispatchOptions) ([]byte, error) {
	s := (*store.Store)(r)
	if err := needText("the target's name", options.Target); err != nil {
		return nil, err
	}
	by, err := newSigner(s, dispatchKind)
	if err != nil {
		return nil, err
	}
	entry, err := s.Reader().Vouch(ctx, rev)
	if err != nil {
		return nil, err
	}
	return by.sign(dispatch{by.header, rand.Text(), by.agent, entry.Shard, entry.ID, options.Target, options.TargetKey, options.Task})
}

// Route returns a dispatch with one more hop, signed by the repository's agent.
func Route(ctx context.Context, r *repo.Repo, file []byte) ([]byte, error) {
	sent, err := soundDispatch(ctx, file)
	switch {
	case err != nil:
		return nil, err
	case sent.core.isDaryls():
		return nil, fault.Refused("a dispatch of Daryl's cannot be routed: it does not bind its agents")
	case len(sent.Routes) == maxHops:
		return nil, tooManyHops()
	}
	by, err := newSigner((*store.Store)(r), routeKind)
	if err != nil {
		return nil, err
	}
	return by.sign(route{by.header, by.agent, file})
}

func tooManyHops() error { return fault.Invalid("a dispatch has at most %d hops", maxHops) }

// ChainOptions is what the verifier of a dispatch brings.
type ChainOptions struct {
	// Dispatcher judges the dispatch, and RouterKeys its hops. Where the routers or
	// the target have no keys the dispatcher's stand in, unless it names the target's.
	Dispatcher VerifyOptions
	RouterKeys []keys.Public
	// Receipt, if set, must answer the dispatch. Target judges it.
	Receipt []byte
	Target  VerifyOptions
	// RouteTime is what a routing hash of Daryl's covers but does not store.
	RouteTime string
}

// VerifyDispatch checks a dispatch of dsm's or Daryl's with each of its hops, and
// the causal chain to a receipt if one is given.
func VerifyDispatch(ctx context.Context, file []byte, options ChainOptions) (*Result, error) {
	sent, err := openDispatch(ctx, file, options)
	if err != nil {
		return nil, err
	}
	if options.Receipt == nil {
		sent.cannotCheck("that the target did any work: no receipt was given")
	} else if err := sent.follow(ctx, options); err != nil {
		return nil, err
	}
	return sent.finish(), nil
}

// opened is a dispatch that has been checked.
type opened struct {
	*Result
	// core is the dispatch within its hops.
	core document
	answer
	targetKey keys.Public
}

func openDispatch(ctx context.Context, file []byte, options ChainOptions) (*opened, error) {
	doc, err := parseDocument(file)
	if err = cmp.Or(err, options.Dispatcher.onlyForReceipts()); err != nil {
		return nil, err
	}
	sent := &opened{answer: answer{RoutingHash: doc.text(routeKind.hashMember)}}
	var hops []*Result
	if len(options.RouterKeys) == 0 {
		options.RouterKeys = options.Dispatcher.Keys
	}
	if sent.core, hops, err = unwrap(ctx, doc, VerifyOptions{Keys: options.RouterKeys, Pins: options.Dispatcher.Pins}); err != nil {
		return nil, err
	}
	var fields dispatch
	if doc.isDaryls() {
		sent.Result, err = darylDispatch(doc, options.RouteTime)
		fields.EntryHash, _ = objects.ParseID(doc.text("dispatcher_entry_hash"))
	} else if sent.Result, err = sent.core.open(dispatchKind, &fields); options.RouteTime != "" {
		err = fault.Invalid("a route's time is needed only for a dispatch of Daryl's")
	}
	if err != nil {
		return nil, err
	}
	sent.Issuer, sent.Target = sent.core.text("dispatcher_agent_id"), sent.core.text("target_agent_id")
	sent.Task = cmp.Or(sent.Task, fields.Task)
	sent.Shard, sent.EntryHash, sent.Routes = fields.Shard, sent.core.text("dispatcher_entry_hash"), hops
	sent.DispatchHash, sent.targetKey = sent.Hash, fields.TargetKey
	if sent.Status.passes() {
		err = sent.weigh(ctx, claim{shard: fields.Shard, entry: fields.EntryHash}, options.Dispatcher)
	}
	for i, hop := range hops {
		if !hop.OK {
			sent.fail(hop.Status, "hop %d, through %q, is %s", i+1, hop.Issuer, hop.Status)
		}
	}
	return sent, err
}

// unwrap checks the hops around a dispatch.
func unwrap(ctx context.Context, doc document, routers VerifyOptions) (core document, hops []*Result, err error) {
	for doc.text(schemaMember) == routeKind.schema() {
		if len(hops) == maxHops {
			return nil, nil, tooManyHops()
		}
		hop, err := doc.open(routeKind, new(route))
		if err == nil && hop.Status.passes() {
			err = hop.weigh(ctx, claim{}, routers)
		}
		if err != nil {
			return nil, nil, err
		}
		hop.Issuer = doc.text("router_id")
		hops = slices.Insert(hops, 0, hop.finish())
		if doc, err = parseDocument(doc["dispatch"]); err != nil {
			return nil, nil, err
		}
	}
	return doc, hops, nil
}

// soundDispatch keeps a signature off a dispatch that does not verify.
func soundDispatch(ctx context.Context, file []byte) (*opened, error) {
	sent, err := openDispatch(ctx, file, ChainOptions{})
	if err == nil && !sent.finish().OK {
		err = sent.refusal()
	}
	return sent, err
}

func answerTo(ctx context.Context, dispatch []byte) (answer, error) {
	if dispatch == nil {
		return answer{}, nil
	}
	sent, err := soundDispatch(ctx, dispatch)
	if err != nil {
		return answer{}, err
	}
	return sent.answer, nil
}

// follow judges the chain from the dispatch to a receipt.
func (sent *opened) follow(ctx context.Context, options ChainOptions) error {
	doc, err := parseDocument(options.Receipt)
	if err != nil {
		return err
	}
	target := options.Target
	if target.Pins.list == nil {
		target.Pins = options.Dispatcher.Pins
	}
	if target.Keys = target.keysFor(doc); len(target.Keys) == 0 {
		if target.Keys = options.Dispatcher.Keys; sent.Trust == TrustPinned && !sent.targetKey.IsZero() {
			target.Keys = []keys.Public{sent.targetKey}
		}
	}
	if sent.Receipt, err = verifyReceipt(ctx, doc, target); err != nil {
		return err
	}
	sent.Chain = Valid
	link := func(holds bool, otherwise string) {
		if !holds {
			sent.Chain = Broken
			sent.explain("%s", otherwise)
		}
	}
	link(sent.finish().OK, "the dispatch does not verify")
	link(sent.Receipt.OK, "the receipt does not verify")
	link(doc.text(dispatchKind.hashMember) == sent.DispatchHash, "the receipt does not answer this dispatch")
	link(doc.text(routeKind.hashMember) == sent.RoutingHash, "the receipt answers another route")
	link(sent.Receipt.Issuer == sent.Target, "the receipt's issuer is not the dispatch's target")
	link(sent.core.isDaryls() || !doc.isDaryls(), "a receipt of Daryl's does not bind the dispatch that it names")
	if !sent.targetKey.IsZero() {
		under := VerifyOptions{Keys: []keys.Public{sent.targetKey}}
		named, err := verifyReceipt(ctx, doc, under)
		if under.Storage = target.Storage; err == nil && named.Status == Untrusted && under.Storage != nil { // which knows of rotations
			named, err = verifyReceipt(ctx, doc, under)
		}
		link(err == nil && named.Status != Untrusted, "the receipt is not under the key that the dispatch names")
	}
	sent.cannotCheck("that the work followed from the dispatch: that is the word of the receipt's signer")
	return nil
}
