package collector

import (
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

func TestClaimsThatGrowAllFinishWithinTheBudget(t *testing.T) {
	b := &budget{limits: limits{total: 1000, share: 400, floor: 50, maxTickets: 2, maxWaiting: 100, patience: time.Hour}}
	var accounts [5]account
	var work sync.WaitGroup
	var over atomic.Bool
	for client := range 40 {
		work.Go(func() {
			random := rand.New(rand.NewPCG(uint64(client), 0))
			for range 100 {
				c := claim{budget: b, account: &accounts[client%len(accounts)]}
				for range 1 + random.IntN(3) {
					if err := c.reserve(t.Context(), 1+random.IntN(500)); err != nil {
						t.Error(err)
					} else if b.inUse() > b.total+len(accounts)*b.floor {
						over.Store(true)
					}
					runtime.Gosched()
				}
				c.release()
			}
		})
	}
	if work.Wait(); over.Load() || b.used != 0 || b.tickets != 0 || len(b.waiting) != 0 {
		t.Fatalf("over the total: %t; left: %d bytes, %d tickets, %d waiting", over.Load(), b.used, b.tickets, len(b.waiting))
	}
}
