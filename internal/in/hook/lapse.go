package hook

import (
	"time"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/in/transcript"
)

// CatchUp records the calls that an agent's sessions have made since their hooks
// last ran. An agent stops calling a hook whose settings file goes away, and one that
// is killed fires no last event. source is the agent's name if empty.
func CatchUp(recorder *record.Recorder, agent, source string) {
	for _, left := range unendedStates(recorder.Options(), agent) {
		if !left.hasUnread() {
			continue
		}
		members := jsonx.Object{}.WithText("session_id", left.Session).WithText("transcript_path", left.Main).WithText("cwd", left.Dir)
		p := Parse(members, agent)
		p.visiting = left.Visiting
		r := p.recording(recorder, source)
		r.catchUp(everyThread)
		r.recordReplies(everyThread)
		r.kept.save()
	}
}

// Lapse is a session whose transcripts have calls that its hooks have yet to read.
type Lapse struct {
	Session string
	// Asked is when the model asked for the latest of them that has ended.
	Asked time.Time
}

// Lapses returns what [CatchUp] would read for a shard of a repository. It writes nothing.
func Lapses(dir, shard, agent string) (lapses []Lapse) {
	for _, left := range unendedStates(record.Options{Dir: dir, Shard: shard}, agent) {
		lapse := Lapse{Session: left.Session}
		for path, at := range left.Cursors {
			for more := !left.Visiting; more; {
				news, err := transcript.FormatOf(agent).Read(path, at)
				for _, call := range news.Calls {
					if call.Outcome != "" && call.Asked.After(lapse.Asked) && !call.Asked.Before(left.NotBefore) {
						lapse.Asked = call.Asked
					}
				}
				more = news.More && err == nil
			}
		}
		if !lapse.Asked.IsZero() {
			lapses = append(lapses, lapse)
		}
	}
	return lapses
}
