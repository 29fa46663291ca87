package record

import (
	"sync"

	"github.com/dsmlog/dsm/internal/agent/record/plan"
	"github.com/dsmlog/dsm/internal/agent/redact"
)

// maxOpenCalls is how many calls are sure to be remembered.
const maxOpenCalls = 4096

// OpenCalls remembers the secrets that calls gave away, for what follows them. It is
// safe for concurrent use.
type OpenCalls struct {
	mu sync.Mutex
	// When newer is full it becomes older, and the oldest are forgotten.
	newer, older map[plan.Ref]openCall
}

type openCall struct {
	shard   string
	secrets redact.Redactor
}

// Remember keeps the redactor of an intent.
func (o *OpenCalls) Remember(intent plan.Ref, secrets redact.Redactor) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.newer == nil || len(o.newer) == maxOpenCalls {
		o.newer, o.older = map[plan.Ref]openCall{}, o.newer
	}
	call := openCall{intent.Shard, secrets}
	intent.Shard = ""
	o.newer[intent] = call
}

// Recall takes an intent's name as a client gives it. It returns all that is known of
// the intent, and rules that also know its secrets.
func (o *OpenCalls) Recall(intent plan.Ref, rules redact.Redactor) (_ plan.Ref, _ redact.Redactor, known bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	call, known := o.newer[intent]
	if !known {
		call, known = o.older[intent]
	}
	if intent.Shard = call.shard; known && call.secrets.KnowsMore(rules) {
		rules = rules.Joined(call.secrets)
	}
	return intent, rules, known
}

// Forget drops a call that has its final result.
func (o *OpenCalls) Forget(intent plan.Ref) {
	o.mu.Lock()
	defer o.mu.Unlock()
	intent.Shard = ""
	delete(o.newer, intent)
}

// Empty reports whether no call is remembered.
func (o *OpenCalls) Empty() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return len(o.newer)+len(o.older) == 0
}
