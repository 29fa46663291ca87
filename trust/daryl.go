package trust

import (
	"encoding/hex"
	"maps"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/dsmlog/dsm/internal/base/canon"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
)

const runTogether = "where one hashed field ends and the next starts: Daryl joins them with nothing between"

func darylHash(preimage []byte) string {
	sum := objects.Sum(preimage)
	return hex.EncodeToString(sum[:])
}

// judgeDaryls checks a document whose hash covers only some members, and whose
// signature is over the text of that hash.
func (d document) judgeDaryls(k kind, covered []string, preimage []byte) (*Result, error) {
	for _, name := range append([]string{k.hashMember}, covered...) {
		if d[name] == nil {
			return nil, fault.Invalid("not %s of dsm's or Daryl's: it has neither schema_version nor %s", k.withArticle(), name)
		}
	}
	r := d.judge(k, []byte(d.text(k.hashMember)), darylHash(preimage))
	r.Format = "daryl"
	for _, name := range slices.Sorted(maps.Keys(d)) {
		if d.has(name) && !slices.Contains(covered, name) && name != k.hashMember && name != signatureMember && name != "public_key" {
			r.Unbound = append(r.Unbound, name)
		}
	}
	return r, nil
}

// joined returns members run together: a string's text, or Python's JSON.
func (d document) joined(names []string) (preimage []byte) {
	for _, name := range names {
		if text, isString := jsonx.String(d[name]); isString {
			preimage = append(preimage, text...)
		} else {
			spelled, _ := canon.ASCII.Append(nil, d[name]) // what Python cannot spell it has not hashed
			preimage = append(preimage, spelled...)
		}
	}
	return preimage
}

func darylReceipt(doc document, options VerifyOptions) (*Result, claim, error) {
	covered := []string{
		"receipt_id", "issuer_agent_id", "task_description", "entry_id", "entry_hash", "shard_id", "shard_tip_hash", "shard_entry_count", "timestamp",
	}
	hashed := maps.Clone(doc)
	maps.DeleteFunc(hashed, func(name string, _ jsontext.Value) bool { return !slices.Contains(covered, name) })
	text, _ := json.Marshal(hashed) // each member has been parsed
	preimage, _ := canon.UTF8.Append(nil, text)
	r, err := doc.judgeDaryls(receiptKind, covered, preimage)
	if err != nil {
		return nil, claim{}, err
	}
	c := claim{shard: doc.text("shard_id"), isPlace: hadDarylID(doc.text("entry_id"))}
	c.tip, _ = objects.ParseID(doc.text("shard_tip_hash"))
	if c.entry, err = objects.ParseID(doc.text("entry_hash")); err != nil {
		r.fail(Tampered, "entry_hash is not a hash")
	}
	r.cannotCheck("that the entry was ever in a chain: Daryl's receipts hold no proof")
	r.demand(options.outside(), keys.Public{})
	return r, c, nil
}

func darylAttestation(doc document) (*Result, error) {
	covered := []string{"input_hash", "output_hash", "model_id", "agent_id", "timestamp"}
	r, err := doc.judgeDaryls(attestationKind, covered, doc.joined(covered))
	if err == nil {
		r.cannotCheck(runTogether)
	}
	return r, err
}

func darylDispatch(doc document, routeTime string) (*Result, error) {
	covered := []string{"dispatcher_entry_hash", "task_params", "timestamp"}
	r, err := doc.judgeDaryls(dispatchKind, covered, doc.joined(covered))
	if err != nil {
		return nil, err
	}
	r.Task = string(doc["task_params"])
	if route := []string{dispatchKind.hashMember, "router_id"}; routeTime != "" {
		if darylHash(append(doc.joined(route), routeTime...)) != doc.text(routeKind.hashMember) {
			r.fail(HashMismatch, "the dispatch, the router and the given time do not give routing_hash")
		}
		r.Unbound = slices.DeleteFunc(r.Unbound, func(name string) bool { return name == "router_id" || name == routeKind.hashMember })
	} else if doc.has(routeKind.hashMember) {
		r.cannotCheck("the route: its hash covers a time that Daryl does not store")
	}
	return r, nil
}
