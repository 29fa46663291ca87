package trust_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/dsmlog/dsm/anchor"
	"github.com/dsmlog/dsm/internal/testkit/anchortest"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/trust"
)

type object = map[string]any

func decode(t testing.TB, file []byte) (doc object) {
	storetest.Check(t, json.Unmarshal(file, &doc))
	return doc
}

func data(input, output string) trust.Data {
	return trust.Data{Input: strings.NewReader(input), Output: strings.NewReader(output)}
}

func verifyFile(t testing.TB, kind string, file []byte, options trust.VerifyOptions) (*trust.Result, error) {
	switch kind {
	case "receipt":
		return trust.VerifyReceipt(t.Context(), file, options)
	case "attestation":
		return trust.VerifyAttestation(t.Context(), file, trust.Data{}, options)
	}
	return trust.VerifyDispatch(t.Context(), file, trust.ChainOptions{Dispatcher: options})
}

// documents returns one of each kind, with every field that needs no server.
func documents(t testing.TB, r *anchortest.Repo) map[string][]byte {
	dispatch := must(trust.Dispatch(t.Context(), r.Repo, "s", trust.DispatchOptions{Target: "a", TargetKey: r.Key, Task: `{"order":1234567890123456789}`}))
	route := must(trust.Route(t.Context(), r.Repo, dispatch))
	return map[string][]byte{
		"dispatch": dispatch, "route": route,
		"receipt":     must(trust.IssueReceipt(t.Context(), r.Repo, "s@1", trust.ReceiptOptions{Task: "café <7>\u2028", WithBody: true, Dispatch: route})),
		"attestation": must(trust.Attest(t.Context(), r.Repo, data("in", "out"), trust.AttestOptions{Model: "m", Entry: "s", Dispatch: route})),
	}
}

// anchored returns a repository whose checkpoint is cosigned and timestamped, and what believes that.
func anchored(t testing.TB) (*anchortest.Repo, trust.VerifyOptions) {
	authority, roots := anchortest.StartAuthority(t)
	w, r := anchortest.StartWitness(t, "w"), anchortest.NewRepo(t, "a").Add("s", "one", "two", "three")
	w.Register(must(anchor.LogKey(r.Repo)))
	policy := must(anchor.ParsePolicy([]byte(w.Line() + "quorum w")))
	must(anchor.Witness(t.Context(), r.Repo, anchor.WitnessOptions{Policy: policy}))
	must(anchor.Timestamp(t.Context(), r.Repo, anchor.TimestampOptions{URL: authority.URL, Roots: roots}))
	return r, trust.VerifyOptions{Keys: []keys.Public{r.Key}, Policy: policy, Roots: roots}
}

// changes returns a value changed in each of its parts, by the path to the part.
func changes(value any) map[string]any {
	changed := map[string]any{}
	switch v := value.(type) {
	case string:
		other := "1"
		if v[len(v)/2] == '1' {
			other = "2"
		}
		changed[""] = v[:len(v)/2] + other + v[len(v)/2+1:]
	case float64:
		changed[""] = v + 1
	case []any:
		changed[" cut"] = v[1:]
		for i := range v {
			for path, item := range changes(v[i]) {
				changed[fmt.Sprint("/", i, path)] = slices.Replace(slices.Clone(v), i, i+1, item)
			}
		}
	case object:
		with := func(name string, member any) object {
			doc := maps.Clone(v)
			if doc[name] = member; member == nil {
				delete(doc, name)
			}
			return doc
		}
		changed[" added"] = with("extra", "x")
		for name := range v {
			changed["/"+name+" removed"] = with(name, nil)
			for path, member := range changes(v[name]) {
				changed["/"+name+path] = with(name, member)
			}
		}
	}
	return changed
}

func TestChangingAnyFieldFails(t *testing.T) {
	r, _ := anchored(t)
	for kind, file := range documents(t, r) {
		if respelled := must(json.MarshalIndent(decode(t, file), "", "\t")); !must(verifyFile(t, kind, respelled, trust.VerifyOptions{})).OK {
			t.Fatalf("the %s fails after being printed again", kind)
		}
		for path, changed := range changes(decode(t, file)) {
			if result, err := verifyFile(t, kind, must(json.Marshal(changed)), trust.VerifyOptions{}); err == nil && result.OK {
				t.Errorf("%s%s passes", kind, path)
			}
		}
		repeated := bytes.Replace(file, []byte("{"), []byte(`{"origin":"elsewhere",`), 1)
		if _, err := verifyFile(t, kind, repeated, trust.VerifyOptions{}); err == nil {
			t.Errorf("the %s is read with a name repeated", kind)
		}
	}
}

// resign signs a document by the rule of docs/format.md, with another RFC 8785 library.
func resign(doc object, hashMember string, key *keys.Private) []byte {
	doc = maps.Clone(doc)
	delete(doc, hashMember)
	delete(doc, "signature")
	doc["public_key"] = key.Public()
	tag := fmt.Sprint(doc["schema_version"], "\n")
	canonical := jsontext.Value(must(json.Marshal(doc)))
	if err := canonical.Canonicalize(); err != nil {
		panic(err)
	}
	hash := objects.Sum(append([]byte(tag), canonical...))
	doc[hashMember], doc["signature"] = hash, fmt.Sprintf("%x", key.Sign(fmt.Append(nil, tag, hash.String(), "\n")))
	return must(json.Marshal(doc))
}

func TestTheIssuerCannotSignAFalseProof(t *testing.T) {
	r, options := anchored(t)
	doc, key := decode(t, documents(t, r)["receipt"]), must(r.Engine.Signer())
	if result := must(trust.VerifyReceipt(t.Context(), resign(doc, "receipt_hash", key), options)); !result.OK || result.Witnessed.Entries != 3 || result.Timestamped == nil {
		t.Fatalf("signed again unchanged: %+v", result)
	}
	for _, name := range []string{
		"origin", "shard_id", "entry_hash", "shard_tip_hash", "shard_entry_count", "entry", "body", "proof", "head", "checkpoint", "checkpoint_key", "timestamp_tokens",
	} {
		for path, member := range changes(doc[name]) {
			changed := maps.Clone(doc)
			changed[name] = member
			if must(trust.VerifyReceipt(t.Context(), resign(changed, "receipt_hash", key), options)).OK {
				t.Errorf("%s%s passes", name, path)
			}
		}
	}
	doc["task_description"] = "something else"
	if result := must(trust.VerifyReceipt(t.Context(), resign(doc, "receipt_hash", keys.Generate()), options)); result.Status != trust.Untrusted {
		t.Errorf("signed by a stranger: %s", result.Status)
	}
}

func FuzzDocuments(f *testing.F) {
	r := anchortest.NewRepo(f, "a").Add("s", "one", "two")
	for _, file := range documents(f, r) {
		f.Add(file)
	}
	f.Add([]byte(`{"dispatch_hash":"","dispatcher_entry_hash":"","task_params":{},"timestamp":""}`))
	stranger := trust.VerifyOptions{Keys: []keys.Public{keys.Generate().Public()}}
	f.Fuzz(func(t *testing.T, file []byte) {
		for _, kind := range []string{"receipt", "attestation", "dispatch"} {
			if result, err := verifyFile(t, kind, file, stranger); err == nil && result.OK {
				t.Errorf("%s passes under a key that signed nothing", file)
			}
		}
	})
}
