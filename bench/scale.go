package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/objects"
)

func init() { register(suite{name: "scale", title: "Scale", optional: true, run: runScale}) }

func runScale(e *env, t *table) error {
	return errors.Join(longShard(e, t), manyShards(e, t, target{}, []string{"verify"}, []string{"log", "--json"}, []string{"append", eventShard, "{}"}))
}

// longShard has ten times -n entries.
func longShard(e *env, t *table) error {
	count := 10 * e.n
	r, err := e.filledRepo(count)
	if err != nil {
		return err
	}
	corpus, err := e.corpus(count)
	return errors.Join(err, e.memoryRows(t, r, count), e.readRows(t, r, count, text.Number(count)+" entries", target{}), discard(r.dir, corpus))
}

// manyShards has a shard for each thousand of -n, beside one shard with the same entries.
func manyShards(e *env, t *table, goal target, commands ...[]string) error {
	const perShard = 100
	shards := e.n / 1000
	many, manyErr := e.shardedRepo(shards, perShard)
	one, err := e.filledRepo(shards * perShard)
	if err := errors.Join(manyErr, err); err != nil {
		return err
	}
	across := fmt.Sprintf(", %s shards of %d entries", text.Number(shards), perShard)
	for _, args := range commands {
		rounds := readRounds
		if args[0] == "append" {
			rounds = processRounds
		}
		var peak int64
		times, err := medians(rounds, e.peaking(many.dsm(args...), &peak), e.process(one.dsm(args...)))
		if err != nil {
			return err
		}
		name := "`dsm " + strings.Join(args, " ") + "`" + across
		t.add(name, took(times[0]), took(times[1]).of("one shard"), goal)
		t.add("Peak memory of "+name, megabytes(peak), value{}, under(megabytes(memoryLimit)))
	}
	return discard(many.dir, one.dir)
}

func (e *env) shardedRepo(shards, perShard int) (repository, error) {
	contents := eventList(shards*perShard, nil)
	return e.generatedRepo(func(s *store.Store) error {
		for shard := range shards {
			batch := make([]store.Event, perShard)
			for i := range batch {
				batch[i].Body = objects.Body{Content: contents[shard*perShard+i]}
			}
			if _, err := s.Append(fmt.Sprintf("agent-%d", shard), batch...); err != nil {
				return err
			}
		}
		return nil
	})
}
