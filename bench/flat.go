package main

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/dsmlog/dsm/anchor"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/checkpoint"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/merkle"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/repo"
)

func init() { register(suite{name: "flat", title: "Many shards and many checkpoints", run: runFlat}) }

func runFlat(e *env, t *table) error {
	return errors.Join(newShards(e, t), manyShards(e, t, atMost(10), []string{"status"}, []string{"log", "-n", "20"}), manyCheckpoints(e, t))
}

// newShards makes two for each thousand of -n, beside a tenth as many.
func newShards(e *env, t *table) error {
	const rounds = 3
	count := max(e.n/500, 10)
	var peak int64
	var made [2]repository
	making := func(side, shards int) trial {
		return func() (_ time.Duration, err error) {
			var lines bytes.Buffer
			for i := range shards {
				fmt.Fprintf(&lines, `{"shard":"user-%d","content":1}`+"\n", i)
			}
			input := e.path("shards.jsonl")
			if made[side], err = e.emptyRepo(); err == nil {
				err = os.WriteFile(input, lines.Bytes(), 0o600)
			}
			if syscall.Sync(); err != nil {
				return 0, err
			}
			return e.peaking(made[side].dsm("append", "--batch").reading(input), &peak)()
		}
	}
	times, err := medians(rounds, making(0, count), making(1, count/10))
	if err != nil {
		return err
	}
	t.add(text.Number(count)+" new shards by `dsm append --batch`", took(times[0]), took(times[1]).of(text.Number(count/10)), atMost(12))
	t.add("Peak memory of that", megabytes(peak), value{}, under(megabytes(100e6)))
	added := 0
	oneMore := func(r repository) trial {
		return func() (time.Duration, error) {
			added++
			return e.process(r.dsm("append", fmt.Sprint("more-", added), "{}"))()
		}
	}
	if times, err = medians(processRounds, oneMore(made[0]), oneMore(made[1])); err != nil {
		return err
	}
	t.add("One more, by a process of its own", took(times[0]), took(times[1]).of("after "+text.Number(count/10)), target{})
	return discard(made[0].dir, made[1].dir)
}

const fewCheckpoints = 100

// manyCheckpoints has three for each hundred of -n, beside a repository with the same entries and 100.
func manyCheckpoints(e *env, t *table) error {
	const rounds = 21
	count := max(3*e.n/100, fewCheckpoints)
	event := e.path("event.json")
	many, manyErr := e.checkpointedRepo(count, count)
	few, fewErr := e.checkpointedRepo(count, fewCheckpoints)
	if err := cmp.Or(manyErr, fewErr, os.WriteFile(event, []byte(shellEvent), 0o600)); err != nil {
		return err
	}
	used, err := blocksUsed(filepath.Join(many.dir, "anchors"))
	if err != nil {
		return err
	}
	copyOf := func(r repository) repository { return repository{dir: r.dir + "-mirror"} }
	hook := func(r repository) command {
		return r.dsm("hook", "--shard", eventShard, "--as", "clerk").reading(event)
	}
	run := func(args ...string) func(repository) command {
		return func(r repository) command { return r.dsm(args...) }
	}
	add, push := run("append", eventShard, "{}"), func(r repository) command { return r.dsm("push", r.dir+"-pushed") }
	fetch := func(r repository) command { return copyOf(r).dsm("fetch") }
	for _, r := range []repository{many, few} {
		for _, c := range []command{r.dsm("clone", r.dir, copyOf(r).dir), push(r), hook(r)} {
			if _, err := e.run(c); err != nil {
				return err
			}
		}
	}
	type steps = []func(repository) command
	for _, row := range []struct {
		work string
		goal target
		// Only the last step is timed.
		steps steps
	}{
		{"`dsm status`", atMost(2), steps{run("status")}},
		{"An empty `dsm fetch`", atMost(2), steps{fetch}},
		{"An empty `dsm push` to a folder", target{}, steps{push}},
		{"`dsm status` in a mirror", target{}, steps{func(r repository) command { return copyOf(r).dsm("status") }}},
		{"`dsm log -n 20`", target{}, steps{run("log", "-n", "20")}},
		{"`dsm hook` under a policy", atMost(2), steps{hook}},
		{"`dsm hook` under a policy, first after a checkpoint", atMost(2), steps{run("checkpoint"), hook}},
		{"`dsm checkpoint` of one new entry", atMost(2), steps{add, run("checkpoint")}},
		{"`dsm fetch` of one entry and its checkpoint", target{}, steps{add, run("checkpoint"), fetch}},
	} {
		on := func(r repository) trial {
			return func() (last time.Duration, err error) {
				for i := 0; i < len(row.steps) && err == nil; i++ {
					last, err = e.process(row.steps[i](r))()
				}
				return last, err
			}
		}
		times, err := medians(rounds, on(many), on(few))
		if err != nil {
			return err
		}
		t.add(fmt.Sprintf("%s, at %s checkpoints", row.work, text.Number(count)), took(times[0]), took(times[1]).of("at 100"), row.goal)
	}
	t.add(fmt.Sprintf("Disk that `anchors/` takes for %s checkpoints", text.Number(count)), megabytes(used), value{}, target{})
	t.note("Whole processes. Both sides of a row on checkpoints have the same %s entries.", text.Number(count))
	return discard(many.dir, few.dir, copyOf(many).dir, copyOf(few).dir, many.dir+"-pushed", few.dir+"-pushed")
}

// checkpointedRepo has a policy, and a checkpoint after each of its last so many entries.
func (e *env) checkpointedRepo(entries, checkpoints int) (repository, error) {
	r, err := e.emptyRepo()
	policy := e.path("policy.json")
	err = cmp.Or(err, os.WriteFile(policy, []byte(benchPolicy), 0o600))
	for _, c := range []command{r.dsm("identity", "register", "clerk", "--shard", eventShard), r.dsm("policy", "set", policy), r.dsm("checkpoint")} {
		if err == nil {
			_, err = e.run(c)
		}
	}
	if err == nil {
		err = e.inProcess(r, func(s *store.Store) error { return backdate(s, entries-fewCheckpoints, checkpoints-fewCheckpoints) })
	}
	if err == nil {
		_, err = e.run(r.dsm("gc"))
	}
	if err != nil {
		return r, err
	}
	return r, e.inProcess(r, func(s *store.Store) (err error) {
		for i := 0; i < fewCheckpoints && err == nil; i++ {
			if _, err = s.Append(eventShard, store.Event{}); err == nil {
				_, err = anchor.Create(e.ctx, (*repo.Repo)(s))
			}
		}
		return err
	})
}

// backdate writes the records and files of many checkpoints, without their fsyncs.
func backdate(s *store.Store, entries, checkpoints int) error {
	ids, err := s.Append(eventShard, make([]store.Event, entries)...)
	if err != nil || checkpoints == 0 {
		return err
	}
	var heads []journal.Record
	var tree merkle.Tree
	for i, id := range ids {
		if tree.Add(id); i >= entries-checkpoints {
			heads = append(heads, &journal.Head{Shard: eventShard, Mark: journal.Mark{Size: tree.Size(), Tip: id}, Root: tree.Root()})
		}
	}
	state, err := s.Reader().SoundJournal()
	if err != nil {
		return err
	}
	key, err := s.Checkpointer(state)
	for some := range slices.Chunk(heads, 1024) {
		if err == nil {
			err = s.Locked(store.Shared, "", func() error {
				_, err := s.Record(key, func(*journal.State) ([]journal.Record, error) { return some, nil })
				return err
			})
		}
	}
	proven, journalErr := s.Reader().Journal()
	dir := filepath.Join(s.Dir(), "anchors")
	err = cmp.Or(err, journalErr, os.MkdirAll(dir, 0o750))
	for size := state.At.Size + 1; err == nil && size <= proven.At.Size; size++ {
		var root merkle.Hash
		if root, err = proven.Tree.Root(size); err == nil {
			note := checkpoint.Sign(proven.Identity.Origin, size, root, key).Note()
			digest := objects.Sum(note)
			err = os.WriteFile(filepath.Join(dir, fmt.Sprintf("%016d-%x.checkpoint", size, digest[:8])), note, 0o600)
		}
	}
	return err
}

// blocksUsed is what du says.
func blocksUsed(dir string) (total int64, err error) {
	err = filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil {
			total += 512 * info.Sys().(*syscall.Stat_t).Blocks
		}
		return err
	})
	return total, err
}
