package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// writeInput returns the path of a new file that fill has written.
func (e *env) writeInput(fill func(*bufio.Writer)) (string, error) {
	file, err := os.Create(e.path("input"))
	if err != nil {
		return "", err
	}
	out := bufio.NewWriter(file)
	fill(out)
	return file.Name(), errors.Join(out.Flush(), file.Close())
}

// resent returns JSON Lines in which conversations take turns. Each turn adds
// some events to its conversation's history, and sends all of that.
func (e *env) resent(conversations, turns, eventsPerTurn int) (string, error) {
	return e.writeInput(func(out *bufio.Writer) {
		said, histories := eventList(conversations*turns*eventsPerTurn, nil), make([][][]byte, conversations)
		for turn := range conversations * turns {
			history := &histories[turn%conversations]
			*history, said = append(*history, said[:eventsPerTurn]...), said[eventsPerTurn:]
			fmt.Fprintf(out, "{\"messages\":[%s]}\n", bytes.Join(*history, []byte(",")))
		}
	})
}

func (s *storeRun) conversations() error {
	if _, err := exec.LookPath("zstd"); err != nil {
		s.note("The rows for conversations need zstd on the PATH.")
		return nil
	}
	return errors.Join(s.conversationRows("One conversation of 300 turns", 1, 300, 1), s.conversationRows("Eight conversations that take 100 turns each", 8, 100, 7))
}

func (s *storeRun) conversationRows(name string, conversations, turns, eventsPerTurn int) error {
	input, inputErr := s.resent(conversations, turns, eventsPerTurn)
	r, err := s.emptyRepo()
	if err := errors.Join(inputErr, err); err != nil {
		return err
	}
	show := s.process(r.dsm("show", fmt.Sprintf("%s@%d", eventShard, conversations*turns/2)))
	_, appendErr := s.run(r.dsm("append", eventShard, "--stdin", "--quiet").reading(input))
	before, beforeErr := medians(3*readRounds, show)
	_, gcErr := s.run(r.dsm("gc"))
	after, afterErr := medians(3*readRounds, show)
	packs, packsErr := diskBytes(filepath.Join(r.dir, "packs", eventShard))
	whole, wholeErr := diskBytes(r.dir)
	peer, err := s.output(program("zstd", "-19", "--long", "-c", input))
	if err := errors.Join(appendErr, beforeErr, gcErr, afterErr, packsErr, wholeErr, err); err != nil {
		return err
	}
	least := megabytes(int64(len(peer))).of("zstd -19 --long")
	s.add(name+", resending the history: the whole repository after gc", megabytes(whole), least, atMost(6))
	s.add("The same: its packs alone", megabytes(packs), least, target{})
	s.add("The same: `dsm show` of the middle entry", took(after[0]), took(before[0]).of("before gc"), target{})
	return discard(input, r.dir)
}

// largeBody gives the peak memory for one body near the limit, each time in a new shard.
func (s *storeRun) largeBody() error {
	const size = 56 << 20
	between := func(before, after string) (string, error) {
		return s.writeInput(func(out *bufio.Writer) {
			written, separator := 0, before+"["
			for event := range events(size) {
				n, _ := fmt.Fprintf(out, "%s%s", separator, event) // Flush reports it
				if written, separator = written+n, ","; written >= size {
					break
				}
			}
			fmt.Fprintln(out, "]"+after)
		})
	}
	body, bodyErr := between("", "")
	request, requestErr := between(`{"content":`, "}")
	r, err := s.emptyRepo()
	if err := errors.Join(bodyErr, requestErr, err); err != nil {
		return err
	}
	for _, row := range []struct {
		name string
		command
	}{
		{"append SHARD -", r.dsm("append", "whole", "-").reading(body)},
		{"append --stdin", r.dsm("append", "line", "--stdin").reading(body)},
		{"append --batch", r.dsm("append", "request", "--batch").reading(request)},
		{"show", r.dsm("show", "line")},
		{"show --json", r.dsm("show", "request", "--json")},
	} {
		u, err := s.run(row.command)
		if err != nil {
			return err
		}
		s.add("Peak memory of `dsm "+row.name+"`, a body of 56 MiB", megabytes(u.peakBytes), megabytes(size).of("the body"), atMost(3))
	}
	return discard(body, request, r.dir)
}
