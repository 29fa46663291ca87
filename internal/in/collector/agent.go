package collector

import (
	"sync"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/agent/record/plan"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/govern"
	"github.com/dsmlog/dsm/internal/in/batch"
	"github.com/dsmlog/dsm/objects"
)

// agent is what the server keeps for the bearers of one agent's tokens. It is their [batch.Host].
type agent struct {
	server *Server
	name   string
	// remote has the handle that signs the agent's sessions and the decisions on its actions.
	remote  batch.Remote
	account account

	mu        sync.Mutex
	recorders map[string]*record.Recorder
}

func (s *Server) agent(name string) (*agent, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if a := s.agents[name]; a != nil {
		return a, nil
	}
	options := s.store.Options
	options.Agent = name
	own, err := store.Open(s.store.Dir(), options)
	if err != nil {
		return nil, err
	}
	a := &agent{server: s, name: name, recorders: map[string]*record.Recorder{}}
	a.remote.Host, a.remote.Store, s.agents[name] = a, own, a
	return a, nil
}

func (s *Server) lane(shard string) *lane {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lanes[shard] == nil {
		s.lanes[shard] = &lane{Server: s, shard: shard}
	}
	return s.lanes[shard]
}

// Recorder implements [batch.Host].
func (a *agent) Recorder(shard string) *record.Recorder {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.recorders[shard] == nil {
		own := a.remote.Store
		options := govern.Enforce.Apply(record.Options{
			Dir: own.Dir(), Open: func() (*store.Store, error) { return own, nil }, Store: store.Options{Agent: a.name},
			Shard: shard, Relay: a.server.lane(shard).relay,
		})
		options.Gate = a.veiled(options.Gate)
		a.recorders[shard] = record.NewRecorder(options)
	}
	return a.recorders[shard]
}

// veiled keeps the cause of a gate's failure from the agent, which is told why its action is denied.
func (a *agent) veiled(gate record.Gate) record.Gate {
	return func(c record.Composer, shard string, action record.Action, intent objects.ID) (record.Decision, error) {
		decision, err := gate(c, shard, action, intent)
		if err != nil {
			a.Failed(err)
			err = batch.ErrUnavailable
		}
		return decision, err
	}
}

// Earlier implements [batch.Host].
func (a *agent) Earlier(shard string, tag plan.Tag) (*objects.Record, error) {
	return a.server.lane(shard).admit(sought{a.name, tag})
}

// Failed implements [batch.Host].
func (a *agent) Failed(cause error) { a.server.trouble(cause, "agent", a.name) }
