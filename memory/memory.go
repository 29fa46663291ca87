// Package memory records what an agent knew and why it decided, and finds it again.
//
// A memory record is a fact, a hypothesis, an inference or a decision. It depends
// on earlier records of its shard, and may cite any entry as a source. The trail
// shows what the agent claimed, not that the claim was true.
package memory

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/dsmlog/dsm/internal/agent/redact"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/repo"
)

// DefaultShard is the shard that an empty name stands for.
const DefaultShard = "agent_memory"

// maxReferences bounds a record's dependencies, which become links, and its sources.
const maxReferences = 1024

// Kind is the standing of a statement.
type Kind string

// The kinds.
const (
	Fact       Kind = shape.TypeFact       // observed
	Hypothesis Kind = shape.TypeHypothesis // supposed
	Inference  Kind = shape.TypeInference  // concluded from other records
	Decision   Kind = shape.TypeDecision   // chosen
)

// SourceRef names an entry of any shard.
type SourceRef struct {
	Entry string `json:"entry_hash"`
	Shard string `json:"shard"`
}

func verifying(ctx context.Context, trusted []keys.Public) verify.Options {
	return verify.Options{Keys: trusted, Progress: verify.ProgressIn(ctx)}
}

func sourceOf(r *repo.Repo) verify.Source { return (*store.Store)(r) }

// Claim is something to remember.
type Claim struct {
	Kind      Kind
	Statement string
	// Confidence is nil, or from 0 to 1.
	Confidence *float64
	// DependsOn names memory records of the same shard, as for [repo.Repo.Get].
	DependsOn []string
	// SourceRefs names entries in the same way. An empty Shard means any.
	SourceRefs []SourceRef
	// Supersedes names, as DependsOn does, the records that this one replaces. Recall
	// then calls them superseded. They must exist.
	Supersedes []string
	// AllowMissing stores a dependency or source that does not resolve as it was given.
	AllowMissing bool
	// Evidence holds outside files, from [repo.Repo.Attach].
	Evidence []objects.Blob

	SessionID, Source string
	// Metadata is nil, or marshals to a JSON object.
	Metadata any
	// Redaction applies to the statement and the metadata, and not to the evidence.
	Redaction repo.Redaction
}

// Add records a claim without its secrets, and returns its ID once it is durable. A
// reference that does not resolve gives [repo.ErrNotFound].
func Add(r *repo.Repo, shard string, c Claim) (objects.ID, error) {
	s, shard := (*store.Store)(r), cmp.Or(shard, DefaultShard)
	if err := cmp.Or(objects.CheckShardName(shard), c.check()); err != nil {
		return objects.ID{}, err
	}
	if err := c.redact(); err != nil {
		return objects.ID{}, err
	}
	dependsOn, links, err := c.dependencies(s, shard)
	if err != nil {
		return objects.ID{}, err
	}
	sources, err := c.sources(s)
	if err != nil {
		return objects.ID{}, err
	}
	replaced, err := c.replaced(s, shard)
	if err != nil {
		return objects.ID{}, err
	}
	content := shape.Memory{Statement: c.Statement, Confidence: c.Confidence, DependsOn: dependsOn, SourceRefs: sources, Supersedes: replaced}
	return r.Append(shard, repo.Event{
		Type: string(c.Kind), SessionID: c.SessionID, Source: c.Source, Links: links, Content: content, Metadata: c.Metadata, Blobs: c.Evidence,
	})
}

func (c *Claim) redact() error {
	secrets, err := redact.ForProcess(redact.Rules(c.Redaction))
	body, marshalErr := store.Marshal(c.Statement, c.Metadata)
	if err = cmp.Or(err, marshalErr); err != nil {
		return err
	}
	if metadata := secrets.Together(body.Metadata, (*[]byte)(&body.Content)); len(metadata) > 0 {
		c.Metadata = json.RawMessage(metadata)
	}
	return json.Unmarshal(body.Content, &c.Statement)
}

func (c *Claim) check() error {
	switch {
	case !shape.IsMemory(string(c.Kind)):
		return fault.Invalid("unknown kind %.80q", c.Kind).WithHint("use one of: fact, hypothesis, inference, decision")
	case strings.TrimSpace(c.Statement) == "":
		return fault.Invalid("the statement is blank")
	case !utf8.ValidString(c.Statement):
		return fault.Invalid("the statement is not valid UTF-8")
	case c.Confidence != nil && !(*c.Confidence >= 0 && *c.Confidence <= 1):
		return fault.Invalid("confidence %v is not from 0 to 1", *c.Confidence)
	case max(len(c.DependsOn), len(c.SourceRefs), len(c.Supersedes)) > maxReferences:
		return fault.Invalid("a record holds at most %d dependencies and %[1]d sources, and supersedes at most %[1]d", maxReferences)
	}
	return nil
}

func (c *Claim) dependencies(s *store.Store, shard string) (refs []string, links []objects.ID, _ error) {
	refs = []string{}
	for _, ref := range c.DependsOn {
		found, err := locate(s, shard, ref)
		switch {
		case err == nil && !shape.IsMemory(found.Type):
			return nil, nil, fault.Refused("dependency %s is of type %q, not a memory record", found.ID.Short(), found.Type).
				WithHint("cite it as a source: --source-ref %s:%s", shard, found.ID.Short())
		case err == nil && !slices.Contains(links, found.ID):
			refs, links = append(refs, found.ID.String()), append(links, found.ID)
		case errors.Is(err, fault.ErrNotFound) && c.AllowMissing:
			refs = append(refs, ref)
		case errors.Is(err, fault.ErrNotFound):
			return nil, nil, fault.NotFound("dependency: %w", err).
				WithHint("cite another shard's entry with --source-ref, or store the reference as it is with --allow-missing")
		case err != nil:
			return nil, nil, fmt.Errorf("dependency: %w", err)
		}
	}
	return refs, links, nil
}

func (c *Claim) replaced(s *store.Store, shard string) (ids []string, _ error) {
	for _, ref := range c.Supersedes {
		switch found, err := locate(s, shard, ref); {
		case err != nil:
			return nil, fmt.Errorf("record to supersede: %w", err)
		case !shape.IsMemory(found.Type):
			return nil, fault.Refused("%s is of type %q, and only a memory record can be superseded", found.ID.Short(), found.Type)
		case !slices.Contains(ids, found.ID.String()):
			ids = append(ids, found.ID.String())
		}
	}
	return ids, nil
}

func (c *Claim) sources(s *store.Store) ([]shape.SourceRef, error) {
	refs := []shape.SourceRef{}
	for _, ref := range c.SourceRefs {
		found, err := locate(s, ref.Shard, ref.Entry)
		switch {
		case err == nil:
			ref = SourceRef{Shard: found.Shard, Entry: found.ID.String()}
		case !errors.Is(err, fault.ErrNotFound):
			return nil, fmt.Errorf("source: %w", err)
		case !c.AllowMissing || ref.Shard == "":
			return nil, fault.NotFound("source: %w", err).WithHint("to store the reference as it is, give SHARD:ID and --allow-missing")
		}
		if stored := (shape.SourceRef{Shard: ref.Shard, Entry: ref.Entry}); !slices.Contains(refs, stored) {
			refs = append(refs, stored)
		}
	}
	return refs, nil
}

// locate finds an entry of a shard, or with shard "" of any: by revision, which
// covers an aka, and then by the ID that it had at its source.
func locate(s *store.Store, shard, ref string) (*objects.Record, error) {
	if strings.TrimSpace(ref) == "" || objects.CheckLabel("reference", ref) != nil {
		return nil, fault.Invalid("%.80q is not a reference to an entry", ref)
	}
	found, err := s.Reader().ResolveIn(shard, ref)
	if err == nil && (shard == "" || found.Shard == shard) {
		return found, nil
	}
	if err != nil && !errors.Is(err, fault.ErrNotFound) && (shape.LooksLikeHash(ref) || !errors.Is(err, fault.ErrInvalid)) {
		return nil, err
	}
	if !strings.HasPrefix(ref, "v1:") {
		for r, err := range s.Log(shard, chain.Query{Grep: ref, Match: func(r *objects.Record) bool { return shape.SourceID(r) == ref }}) {
			if !errors.Is(err, fault.ErrNotFound) {
				return r, err
			}
		}
	}
	if shard == "" {
		return nil, fault.NotFound("no entry matches %.80q", ref)
	}
	return nil, fault.NotFound("shard %q has no entry %.80q", shard, ref)
}
