package client

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/agent/record/spool"
	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/engine/local"
	"github.com/dsmlog/dsm/objects"
)

// A note of a try is a file of its own, so that it can never replace an answer.
const noteSuffix, triedSuffix = ".json", ".tried"

// home is what this user's machine remembers of one token. Each has its own spool, so no
// agent's events can be sent as another's.
type home struct {
	// dir is never made. It only names things, and its note lies beside it.
	dir     string
	address string
	// madeBound is what the token itself says.
	madeBound bool

	mu sync.Mutex
	// told is the latest answer, for where no note can be kept.
	told *note
	// adopts makes the unclaimed spools this token's.
	adopts bool
}

// note is what a collector last said.
type note struct {
	record.Standing
	Server string `json:"server"`
}

// homeOf knows a token by its hash wherever its collector moves, and none by the address.
func homeOf(server, token string) (dir string) {
	root, _ := local.Dir() // with none there is no spool either, which a recorder reports
	name := objects.Sum([]byte("dsm client\n" + cmp.Or(token, server)))
	return filepath.Join(cmp.Or(root, os.DevNull), "collectors", fmt.Sprintf("%x", name[:16]))
}

// Dir implements [record.Collector].
func (h *home) Dir() string { return h.dir }

func readNote(dir string) *note {
	for _, suffix := range []string{noteSuffix, triedSuffix} {
		text, _ := os.ReadFile(dir + suffix) // there may be none yet
		if n := new(note); json.Unmarshal(text, n) == nil {
			return n
		}
	}
	return nil
}

// others returns the notes of this user's other tokens, by their directories.
func (h *home) others() map[string]*note {
	notes := map[string]*note{}
	for _, path := range disk.Glob(filepath.Dir(h.dir), "*") {
		if dir := strings.TrimSuffix(path, filepath.Ext(path)); dir != h.dir {
			if n := readNote(dir); n != nil {
				notes[dir] = n
			}
		}
	}
	return notes
}

// Binds implements [record.Collector]. A token that has never had an answer is taken to
// be bound if it says so, or if another of the same collector is, so that losing or changing
// it lifts no policy.
func (h *home) Binds() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if own := readNote(h.dir); own != nil && own.Agent != "" || h.told != nil {
		return own != nil && own.Bound || h.told != nil && h.told.Bound
	}
	for _, other := range h.others() {
		if other.Bound && other.Server == h.address {
			return true
		}
	}
	return h.madeBound
}

// learn fails nothing: the next answer tries again.
func (h *home) learn(standing record.Standing) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.told = &note{standing, h.address}
	if kept := readNote(h.dir); kept == nil || *kept != *h.told {
		h.keep(h.dir+noteSuffix, h.told)
	}
}

// unanswered lets other tokens tell of what waits under one that has never had an answer.
func (h *home) unanswered() {
	if readNote(h.dir) == nil {
		h.keep(h.dir+triedSuffix, &note{Server: h.address})
	}
}

func (h *home) keep(path string, n *note) {
	if disk.MakeRoot(filepath.Dir(path), 0o700) == nil {
		_ = disk.ToFile(path, func(string) error { return nil }, func(w io.Writer) error { return json.NewEncoder(w).Encode(n) })
	}
}

// spools returns the token's directory, after those of the tokens that the same collector has
// called the same agent's, and of those that it adopts.
func (h *home) spools() (dirs []string) {
	if own := readNote(h.dir); own != nil && own.Agent != "" {
		for dir, other := range h.others() {
			if other.Repository == own.Repository && other.Agent == own.Agent || h.adopts && h.isUnclaimed(other) {
				dirs = append(dirs, dir)
			}
		}
	}
	slices.Sort(dirs)
	return append(dirs, h.dir)
}

// Waiting returns what [Client.Flush] has to deliver, as far as is known without asking.
func (c *Client) Waiting() (spool.Backlog, error) { return waiting(c.spools()) }

// isUnclaimed reports a token for which the collector has never named an agent, as a mistyped one or none.
func (h *home) isUnclaimed(n *note) bool { return n.Server == h.address && n.Agent == "" }

// Adopt has [Client.Flush] deliver what is [Client.Unclaimed] too, as this token's agent. Call it before any other method.
func (c *Client) Adopt() { c.adopts = true }

// Stranded returns what waits under this user's other tokens for the collector, and that this one may not deliver.
func (c *Client) Stranded() (spool.Backlog, error) {
	return c.waitingUnder(func(n *note) bool { return n.Server == c.address })
}

// Unclaimed returns the part of [Client.Stranded] that is no known agent's.
func (c *Client) Unclaimed() (spool.Backlog, error) { return c.waitingUnder(c.isUnclaimed) }

func (c *Client) waitingUnder(picks func(*note) bool) (spool.Backlog, error) {
	var dirs []string
	own := c.spools()
	for dir, other := range c.others() {
		if picks(other) && !slices.Contains(own, dir) {
			dirs = append(dirs, dir)
		}
	}
	return waiting(dirs)
}

func waiting(dirs []string) (spool.Backlog, error) {
	var all []*spool.Queue
	for _, dir := range dirs {
		queues, err := spool.All(dir)
		if err != nil {
			return spool.Backlog{}, err
		}
		all = append(all, queues...)
	}
	return spool.Sum(all)
}

// Flush delivers what waits under the token, and under the earlier ones of its agent.
func (c *Client) Flush(ctx context.Context, options record.FlushOptions) (err error) {
	options.Collector = c
	for _, dir := range c.spools() {
		if err = record.Flush(ctx, dir, options); err != nil {
			break
		}
	}
	return err
}
