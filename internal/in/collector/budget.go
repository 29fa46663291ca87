package collector

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"
)

var errBusy = errors.New("the collector has too many requests under way")

// budget bounds the bytes of the requests under way, and shares them out between agents. A
// request takes several times its bytes while it is worked on.
//
// An agent always gets its floor. Past that it gets up to its share, for as long as the total
// lasts. A request that is too large for that, or that cannot grow, takes one of the few
// tickets and is then bounded by the limit on a request alone. So no request waits for one that waits for it.
type budget struct {
	limits

	mu      sync.Mutex
	used    int
	tickets int
	// waiting has the accounts that have claims waiting, the next to be served first.
	waiting []*account
}

type limits struct {
	total, share, floor int
	// overhead is what even an empty request counts for.
	overhead   int
	maxTickets int
	// maxWaiting bounds an agent's requests that wait for room, and patience how long.
	maxWaiting int
	patience   time.Duration
}

var defaultLimits = limits{total: 16 << 20, share: 6 << 20, floor: 256 << 10, overhead: 4 << 10, maxTickets: 2, maxWaiting: 1024, patience: 2 * time.Second}

// account is one agent's part of a budget.
type account struct {
	used      int
	hasTicket bool
	waiting   []*claim
}

// claim is one request's part of an account.
type claim struct {
	budget    *budget
	account   *account
	held      int
	hasTicket bool

	wanted  int
	granted chan struct{}
}

// reserve waits a little for room for so many more bytes.
func (c *claim) reserve(ctx context.Context, bytes int) error {
	b, a := c.budget, c.account
	b.mu.Lock()
	defer b.mu.Unlock()
	if c.wanted = bytes; c.held == 0 {
		c.wanted += b.overhead
	}
	if (len(a.waiting) == 0 || c.held > 0 || c.hasTicket) && c.take() {
		return nil
	} else if len(a.waiting) >= b.maxWaiting {
		return errBusy
	}
	if len(a.waiting) == 0 {
		b.waiting = append(b.waiting, a)
	}
	if c.granted = make(chan struct{}); c.held > 0 { // it frees room by going on
		a.waiting = slices.Insert(a.waiting, 0, c)
	} else {
		a.waiting = append(a.waiting, c)
	}
	b.mu.Unlock()
	timer := time.NewTimer(b.patience)
	select {
	case <-c.granted:
	case <-timer.C:
	case <-ctx.Done():
	}
	timer.Stop()
	b.mu.Lock()
	at := slices.Index(a.waiting, c)
	if at < 0 {
		return nil
	}
	a.waiting = slices.Delete(a.waiting, at, at+1)
	b.serve()
	return errBusy
}

func (c *claim) take() bool {
	b, a := c.budget, c.account
	switch after := a.used + c.wanted; {
	case c.hasTicket:
	case after <= b.floor || after <= b.share && b.used+c.wanted <= b.total:
		c.held, a.used, b.used = c.held+c.wanted, after, b.used+c.wanted
	case (c.held > 0 || c.wanted > b.share/2) && !a.hasTicket && b.tickets < b.maxTickets:
		c.hasTicket, a.hasTicket, b.tickets = true, true, b.tickets+1
	default:
		return false
	}
	return true
}

func (c *claim) release() {
	b, a := c.budget, c.account
	b.mu.Lock()
	defer b.mu.Unlock()
	if a.used, b.used = a.used-c.held, b.used-c.held; c.hasTicket {
		a.hasTicket, b.tickets = false, b.tickets-1
	}
	b.serve()
}

// serve grants claims in turns, one for each account.
func (b *budget) serve() {
	for i := 0; i < len(b.waiting); {
		a := b.waiting[i]
		if len(a.waiting) > 0 && !a.waiting[0].take() {
			i++
			continue
		}
		if b.waiting = slices.Delete(b.waiting, i, i+1); len(a.waiting) > 0 {
			close(a.waiting[0].granted)
			a.waiting = slices.Delete(a.waiting, 0, 1)
		}
		if len(a.waiting) > 0 {
			b.waiting = append(b.waiting, a)
		}
	}
}

func (b *budget) inUse() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.used
}
