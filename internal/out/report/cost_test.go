package report

import (
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
	"github.com/dsmlog/dsm/objects"
)

func TestAnIntentThatIsNotListedTakesLittleRoom(t *testing.T) {
	const intents, most = 40_000, 170 // with a session each
	matter := newMatter(Options{MaxEntries: 10})
	before := testenv.LiveBytes()
	for seq := range uint64(intents) {
		r := &objects.Record{Entry: objects.Entry{Shard: "sessions", Seq: seq, Type: shape.TypeIntent, SessionID: fmt.Sprintf("%036d", seq), Time: time.Unix(int64(seq), 0)}}
		r.ID, r.Content = objects.Sum([]byte(r.SessionID)), shape.Intent{Action: "Bash"}.Content()
		if err := matter.visit(r); err != nil {
			t.Fatal(err)
		}
	}
	if each := (testenv.LiveBytes() - before) / intents; each > most {
		t.Errorf("each takes %d bytes", each)
	}
	runtime.KeepAlive(matter)
}
