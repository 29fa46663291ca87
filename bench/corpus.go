package main

import (
	"bufio"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"syscall"
)

// The vocabulary's size and word lengths fix an event's entropy (143 bits) and
// mean size (214 bytes with its newline). The first eight words name tools.
var vocabulary = [32]string{
	"lookup", "reserve", "schedule", "fetch", "cancel", "compile", "notify", "migrate",
	"warehouse", "shipment", "vendor", "parcel", "route", "ledger", "budget", "contract",
	"meeting", "draft", "review", "archive", "server", "cache", "token", "queue",
	"backup", "status", "merge", "index", "alert", "price", "stock", "label",
}

// events yields the same count tool calls on every run, as JSON without a
// newline. Each slice is valid until the next.
func events(count int) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		random := rand.New(rand.NewPCG(1, 1))
		var line []byte
		for range count {
			line = fmt.Appendf(line[:0], `{"action":"tool.%s","call":"%08x","args":{"limit":%d,"query":"`,
				vocabulary[random.IntN(8)], random.Uint32(), random.IntN(128))
			for range 20 {
				line = append(append(line, vocabulary[random.IntN(len(vocabulary))]...), ' ')
			}
			line = append(line[:len(line)-1], `"}}`...)
			if !yield(line) {
				return
			}
		}
	}
}

// eventList returns events in memory, each after a copy of prefix.
func eventList(count int, prefix []byte) [][]byte {
	list := make([][]byte, 0, count)
	for event := range events(count) {
		list = append(list, slices.Concat(prefix, event))
	}
	return list
}

// corpus returns the path of a JSON Lines file of count events. It stays on
// disk because a large live heap would spare the measured code its collections.
func (e *env) corpus(count int) (string, error) {
	path := filepath.Join(e.root, fmt.Sprintf("events-%d.jsonl", count))
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	file, err := os.Create(path)
	if err != nil {
		return "", err
	}
	defer syscall.Sync()
	out := bufio.NewWriterSize(file, 1<<20)
	for event := range events(count) {
		_, _ = out.Write(event) // Flush reports the first error
		_ = out.WriteByte('\n')
	}
	return path, errors.Join(out.Flush(), file.Close())
}
