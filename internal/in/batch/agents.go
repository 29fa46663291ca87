package batch

import (
	"encoding/json"
	"time"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/govern"
	"github.com/dsmlog/dsm/memory"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/repo"
	"github.com/dsmlog/dsm/session"
)

// details reads the members that all session and memory operations share. It
// stores the attachments, so it comes after the other getters.
func (s *server) details(r *request, defaultShard, defaultSource string) (shard string, d session.Details) {
	shard, d.Source = r.text("shard", defaultShard), r.text("source", defaultSource)
	r.fail(objects.CheckShardName(shard))
	r.fail(s.recording.setRules(r.optional("redact")))
	d.Redaction = repo.Redaction(s.recording.parsed)
	d.Metadata, d.Blobs = json.RawMessage(r.optional("metadata")), s.attachAll(r)
	return shard, d
}

// inSession calls record unless the request has failed.
func (s *server) inSession(r *request, defaultSource string, record func(*govern.Sessions, session.Details) (objects.ID, error)) (result, error) {
	shard, d := s.details(r, session.DefaultShard, defaultSource)
	if r.err != nil {
		return result{}, r.err
	}
	id, err := record(s.sessionsOf(shard), d)
	return result{id: id}, err
}

func (s *server) sessionsOf(shard string) *govern.Sessions {
	if s.recorders[shard] == nil {
		if s.recorders[shard] = s.defaults.Mode.Sessions(s.store, shard); s.remote != nil {
			s.recorders[shard].Confine(s.store.Options.Agent)
		}
	}
	return s.recorders[shard]
}

func (s *server) startSession(r *request) (result, error) {
	o := session.Options{ID: r.text("session_id", "")}
	var seconds float64
	r.decode("actions_per_day", "a whole number", &o.ActionsPerDay)
	r.decode("cooldown_seconds", "a number", &seconds)
	if seconds < 0 || seconds > 1e9 {
		r.fail(fault.Invalid("cooldown_seconds must be from 0 to 1e9"))
	}
	o.Cooldown = time.Duration(seconds * float64(time.Second))
	reply, err := s.inSession(r, s.defaults.Labels.Source, func(rec *govern.Sessions, d session.Details) (id objects.ID, err error) {
		o.Details = d
		o.ID, id, err = rec.Start(o)
		return id, err
	})
	reply.more = []member{{"session_id", jsonx.Quote(nil, o.ID)}}
	return reply, err
}

func (s *server) act(r *request) (result, error) {
	id, action := r.required("session_id", s.defaults.Labels.SessionID), r.required("action", "")
	return s.inSession(r, "", func(rec *govern.Sessions, d session.Details) (objects.ID, error) {
		return rec.Act(id, session.Intent{Action: action, Args: json.RawMessage(r.raw("args")), Details: d}, r.judged())
	})
}

// judged returns the arguments that the policy is to see.
func (r *request) judged() []byte {
	if args := r.raw(judgedMember); args != nil {
		return args
	}
	return r.raw("args")
}

func (s *server) confirm(r *request) (result, error) {
	intent, outcome := r.required("intent", ""), session.Outcome(r.text("outcome", ""))
	return s.inSession(r, "", func(rec *govern.Sessions, d session.Details) (objects.ID, error) {
		return rec.Confirm(intent, session.Result{Outcome: outcome, Value: json.RawMessage(r.raw("result")), Details: d})
	})
}

func (s *server) snapshot(r *request) (result, error) {
	id, content := r.required("session_id", s.defaults.Labels.SessionID), r.raw("content")
	if content == nil {
		r.fail(fault.Invalid("the request has no content"))
	}
	return s.inSession(r, "", func(rec *govern.Sessions, d session.Details) (objects.ID, error) {
		return rec.Snapshot(id, json.RawMessage(content), d)
	})
}

func (s *server) endSession(r *request) (result, error) {
	id := r.required("session_id", s.defaults.Labels.SessionID)
	return s.inSession(r, "", func(rec *govern.Sessions, d session.Details) (objects.ID, error) { return rec.End(id, d) })
}

func (s *server) addMemory(r *request) (result, error) {
	c := memory.Claim{
		Kind: memory.Kind(r.required("kind", "")), Statement: r.required("statement", ""),
		DependsOn: r.texts("depends_on"), Supersedes: r.texts("supersedes"), SessionID: r.text("session_id", s.defaults.Labels.SessionID),
	}
	r.decode("confidence", "a number", &c.Confidence)
	r.decode("source_refs", "an array of objects with shard and entry_hash", &c.SourceRefs)
	r.decode("allow_missing", "true or false", &c.AllowMissing)
	shard, d := s.details(r, memory.DefaultShard, s.defaults.Labels.Source)
	if r.err == nil && s.remote != nil {
		r.fail(s.remote.checkClaim(&c))
	}
	if r.err != nil {
		return result{}, r.err
	}
	c.Source, c.Metadata, c.Evidence, c.Redaction = d.Source, d.Metadata, d.Blobs, d.Redaction
	id, err := memory.Add((*repo.Repo)(s.store), shard, c)
	return result{id: id}, err
}
