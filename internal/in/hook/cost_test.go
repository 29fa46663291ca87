package hook

import (
	"fmt"
	"testing"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/testkit/crashfs"
	"github.com/dsmlog/dsm/internal/testkit/recordtest"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/keys"
)

func TestACallCostsFewFileOperationsHoweverLongItsSession(t *testing.T) {
	const budget = 110
	dir := recordtest.New(t).Dir() // for a home of its own
	fs, options := crashfs.New(), store.Options{Key: keys.FromSeed([32]byte{7})}
	var log crashfs.Log
	recorder := func() *record.Recorder {
		return record.NewRecorder(record.Options{Dir: dir, Shard: "sessions", Warn: func(err error) { t.Error(err) },
			OpenDir: func(string, store.Options) (*store.Store, error) { return store.OpenFS(fs.With(log.Record), options) }})
	}
	send := func(r *record.Recorder, event string, call int) {
		Parse(fmt.Appendf(nil, `{"session_id":"s","hook_event_name":%q,"tool_name":"Read","tool_use_id":"c%d","tool_response":{}}`, event, call), claude).Record(r, "")
	}
	_, err := store.InitFS(fs, store.InitOptions{Options: options})
	storetest.Check(t, err)
	filler := recorder()
	defer filler.Close()
	for call := 1; call <= 1000; call++ {
		for _, event := range []string{"PreToolUse", "PostToolUse"} {
			if log.Take(); call != 50 && call != 1000 {
				send(filler, event, call)
				continue
			}
			fresh := recorder() // as in a process of its own
			send(fresh, event, call)
			storetest.Check(t, fresh.Close())
			ops, syncs := log.Take(), 0
			for _, op := range ops {
				if op.Kind == crashfs.Sync {
					syncs++
				}
			}
			if len(ops) > budget || syncs != 1 {
				t.Errorf("%s of call %d: %d operations and %d syncs, want at most %d and 1: %v", event, call, len(ops), syncs, budget, ops)
			}
		}
	}
}
