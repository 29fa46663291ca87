package daryl

import (
	"bytes"
	"context"
	"strconv"
	"strings"

	"github.com/dsmlog/dsm/internal/base/canon"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/objects"
)

const minPrefix = 4

// Resolve returns the entry that rev names: SHARD, SHARD~N, SHARD@SEQ, a hash or
// a unique prefix of one, or failing those the id that Daryl gave the entry.
func (d *Dir) Resolve(rev string) (*objects.Record, error) {
	shards, err := d.shards()
	if err != nil {
		return nil, err
	}
	name, operator, n := splitRev(rev)
	for _, s := range shards {
		switch {
		case s.id == rev:
			return s.fromEnd(rev, 0)
		case s.id == name && operator == '~':
			return s.fromEnd(rev, n)
		case s.id == name && operator == '@':
			return s.at(rev, n)
		}
	}
	return d.search(shards, rev)
}

func splitRev(rev string) (shard string, operator byte, n uint64) {
	i := strings.LastIndexAny(rev, "~@")
	if i < 0 {
		return rev, 0, 0
	}
	if rev[i:] == "~" {
		return rev[:i], '~', 1
	}
	n, err := strconv.ParseUint(rev[i+1:], 10, 63)
	if err != nil {
		return rev, 0, 0
	}
	return rev[:i], rev[i], n
}

func (d *Dir) noEntry(rev string) error {
	return fault.NotFound("%.140q names no entry in %s", rev, d.path).WithHint("%s", d.command("log", "--oneline"))
}

func (s *shard) at(rev string, seq uint64) (found *objects.Record, err error) {
	err = newCursor(s, chain.Query{From: seq, To: seq + 1}).backward(context.Background(), func(r *objects.Record) error {
		found = r
		return nil
	})
	if err == nil && found == nil {
		err = s.dir.noEntry(rev)
	}
	return found, err
}

func (s *shard) fromEnd(rev string, back uint64) (*objects.Record, error) {
	c := newCursor(s, chain.Query{})
	if err := c.advance(context.Background(), unchecked, func(*batch) error { return nil }); err != nil {
		return nil, err
	}
	if back >= c.seq {
		return nil, s.dir.noEntry(rev)
	}
	return s.at(rev, c.seq-1-back)
}

// candidate is the first entry that fits a search.
type candidate struct {
	shard     *shard
	seq       uint64
	digits    []byte
	ambiguous bool
}

func (c *candidate) offer(s *shard, seq uint64, digits []byte) {
	if c.shard == nil {
		*c = candidate{shard: s, seq: seq, digits: bytes.Clone(digits)}
	}
	c.ambiguous = c.ambiguous || !bytes.Equal(c.digits, digits)
}

func (d *Dir) search(shards []*shard, rev string) (*objects.Record, error) {
	prefix := []byte(strings.ToLower(strings.TrimPrefix(rev, "v1:")))
	var hashMatch, idMatch candidate
	for _, s := range shards {
		c := newCursor(s, chain.Query{})
		err := c.advance(context.Background(), unchecked, func(b *batch) error {
			for i, e := range b.entries {
				digits := bytes.TrimPrefix(canon.Unquote(e.hash), []byte("v1:"))
				if len(prefix) >= minPrefix && bytes.HasPrefix(digits, prefix) {
					hashMatch.offer(s, c.seq+uint64(i), digits)
				} else if rev != "" && string(canon.Unquote(e.id)) == rev {
					idMatch.offer(s, c.seq+uint64(i), digits)
				}
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	for _, match := range []candidate{hashMatch, idMatch} {
		if match.ambiguous {
			return nil, fault.Invalid("%q is ambiguous: it fits more than one entry", rev).WithHint("give more of the hash")
		} else if match.shard != nil {
			return match.shard.at(rev, match.seq)
		}
	}
	return nil, d.noEntry(rev)
}
