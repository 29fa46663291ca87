package trust_test

import (
	"errors"
	"testing"

	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/testkit/anchortest"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/repo"
	"github.com/dsmlog/dsm/trust"
)

func TestTheCausalChain(t *testing.T) {
	ctx := t.Context()
	a, router := anchortest.NewRepo(t, "a").Add("plans", "plan"), anchortest.NewRepo(t, "router")
	b, impostor, c := anchortest.NewRepo(t, "b").Add("s", "work"), anchortest.NewRepo(t, "b").Add("s", "work"), anchortest.NewRepo(t, "c").Add("s", "work")
	ask := func(key keys.Public) []byte {
		return must(trust.Dispatch(ctx, a.Repo, "plans", trust.DispatchOptions{Target: "b", TargetKey: key, Task: "do it"}))
	}
	answer := func(r *anchortest.Repo, dispatch []byte) []byte {
		return must(trust.IssueReceipt(ctx, r.Repo, "s", trust.ReceiptOptions{Dispatch: dispatch}))
	}
	direct, open := ask(b.Key), ask(keys.Public{})
	routed := must(trust.Route(ctx, router.Repo, direct))
	under := func(r *anchortest.Repo) trust.VerifyOptions {
		return trust.VerifyOptions{Keys: []keys.Public{r.Key}, Storage: trust.StorageOf(r.Repo)}
	}
	for name, test := range map[string]struct {
		dispatch []byte
		options  trust.ChainOptions
		chain    trust.Status
	}{
		"in both repositories":    {routed, trust.ChainOptions{Receipt: answer(b, routed), Dispatcher: under(a), Target: under(b), RouterKeys: under(router).Keys}, trust.Valid},
		"by the named key":        {direct, trust.ChainOptions{Receipt: answer(b, direct), Dispatcher: under(a)}, trust.Valid},
		"an unknown router":       {routed, trust.ChainOptions{Receipt: answer(b, routed), Dispatcher: under(a)}, trust.Broken},
		"a hop dropped":           {direct, trust.ChainOptions{Receipt: answer(b, routed)}, trust.Broken},
		"a hop added":             {routed, trust.ChainOptions{Receipt: answer(b, direct)}, trust.Broken},
		"another dispatch":        {direct, trust.ChainOptions{Receipt: answer(b, ask(b.Key))}, trust.Broken},
		"no dispatch":             {direct, trust.ChainOptions{Receipt: answer(b, nil)}, trust.Broken},
		"another agent":           {open, trust.ChainOptions{Receipt: answer(c, open)}, trust.Broken},
		"the name, not the key":   {direct, trust.ChainOptions{Receipt: answer(impostor, direct)}, trust.Broken},
		"a key that is not given": {open, trust.ChainOptions{Receipt: answer(impostor, open), Dispatcher: under(a)}, trust.Broken},
		"the cause is gone":       {direct, trust.ChainOptions{Receipt: answer(b, direct), Dispatcher: trust.VerifyOptions{Storage: trust.StorageOf(c.Repo)}}, trust.Broken},
	} {
		if r := must(trust.VerifyDispatch(ctx, test.dispatch, test.options)); r.Chain != test.chain || r.OK != (test.chain == trust.Valid) {
			t.Errorf("%s: %s %q", name, r.Chain, r.Details)
		}
	}

	var err error
	for hops := 1; err == nil; hops++ {
		if routed, err = trust.Route(ctx, router.Repo, routed); errors.Is(err, repo.ErrInvalid) != (hops == 16) {
			t.Fatalf("after %d hops: %v", hops, err)
		}
	}
}

func TestAttestationAgainstData(t *testing.T) {
	file := must(trust.Attest(t.Context(), anchortest.NewRepo(t, "a").Repo, data("in", "out"), trust.AttestOptions{Model: "m"}))
	for given, want := range map[[2]string]trust.Status{
		{"in", "out"}: trust.Confirmed, {"in\n", "out"}: trust.InputMismatch, {"in", ""}: trust.OutputMismatch, {"out", "in"}: trust.BothMismatch,
	} {
		r := must(trust.VerifyAttestation(t.Context(), file, data(given[0], given[1]), trust.VerifyOptions{}))
		if r.Status != trust.Valid || r.Data != want || r.OK != (want == trust.Confirmed) {
			t.Errorf("%q: %s %s", given, r.Status, r.Data)
		}
	}
}

// Only an import of Daryl's may stand in for an entry under its old hash.
func TestAnEntryThatClaimsAnothersIDDoesNotConfirmIt(t *testing.T) {
	ctx, r := t.Context(), anchortest.NewRepo(t, "a")
	rewritten := r.Copy()
	dispatch := must(trust.Dispatch(ctx, r.Add("s", "the cause").Repo, "s", trust.DispatchOptions{Target: "b"}))
	attestation := must(trust.Attest(ctx, r.Repo, data("in", "out"), trust.AttestOptions{Model: "m", Entry: "s"}))
	body := must(store.Marshal("another cause", nil))
	body.Aka = must(r.Engine.Resolve("s")).ID.String()
	must(rewritten.Engine.Append("s", store.Event{Body: body}))
	for kind, file := range map[string][]byte{"dispatch": dispatch, "attestation": attestation} {
		if result := must(verifyFile(t, kind, file, trust.VerifyOptions{Storage: trust.StorageOf(rewritten.Repo)})); result.Storage != trust.EntryMissing {
			t.Errorf("%s: %s", kind, result.Storage)
		}
	}
}

func TestTheTargetMayRotateTheKeyThatADispatchNames(t *testing.T) {
	ctx, a, b := t.Context(), anchortest.NewRepo(t, "a").Add("plans", "plan"), anchortest.NewRepo(t, "b")
	dispatch := must(trust.Dispatch(ctx, a.Repo, "plans", trust.DispatchOptions{Target: "b", TargetKey: b.Key}))
	_, _, err := b.Engine.RotateKey(ctx, "", "")
	storetest.Check(t, err)
	receipt := must(trust.IssueReceipt(ctx, b.Add("s", "work").Repo, "s", trust.ReceiptOptions{Dispatch: dispatch}))
	for storage, want := range map[trust.Storage]trust.Status{trust.StorageOf(b.Repo): trust.Valid, nil: trust.Broken} {
		if r := must(trust.VerifyDispatch(ctx, dispatch, trust.ChainOptions{Receipt: receipt, Target: trust.VerifyOptions{Storage: storage}})); r.Chain != want {
			t.Errorf("%s %q, want %s", r.Chain, r.Details, want)
		}
	}
}
