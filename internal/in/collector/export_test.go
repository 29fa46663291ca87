package collector

// WithRoom gives a server so many bytes in all and for any one agent, and no patience.
func WithRoom(o Options, total, floor int) Options {
	o.limits = limits{total: total, share: total, floor: floor, maxTickets: 1}
	return o
}

// WithWindow has a server remember so many keys.
func WithWindow(o Options, slots uint64) Options {
	o.windowSlots = slots
	return o
}
