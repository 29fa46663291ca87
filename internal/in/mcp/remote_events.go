package mcp

import (
	"bufio"
	"bytes"
	"io"
	"strconv"
	"time"

	"github.com/dsmlog/dsm/internal/base/input"
)

// events is a stream of server-sent events, over all of its connections.
type events struct {
	lastID string
	retry  time.Duration
}

// read gives take each message, until that returns false. An event that is cut short is dropped.
func (s *events) read(body io.Reader, take func(data []byte) bool) {
	var data []byte
	kind, id := "", s.lastID
	lines := bufio.NewReaderSize(body, 64<<10)
	for first := true; ; first = false {
		chunk, err := lines.ReadBytes('\n')
		if first {
			chunk = input.TrimMark(chunk)
		}
		if err != nil { // only what a CR has ended is whole
			chunk = chunk[:bytes.LastIndexByte(chunk, '\r')+1]
			if len(chunk) == 0 {
				return
			}
		}
		for line := range bytes.SplitSeq(bytes.TrimSuffix(bytes.TrimSuffix(chunk, []byte("\n")), []byte("\r")), []byte("\r")) {
			name, value, _ := bytes.Cut(line, []byte(":"))
			switch value = bytes.TrimPrefix(value, []byte(" ")); string(name) {
			case "data":
				data = append(append(data, value...), '\n')
			case "event":
				kind = string(value)
			case "id":
				id = string(value)
			case "retry":
				if millis, err := strconv.ParseUint(string(value), 10, 31); err == nil {
					s.retry = time.Duration(max(millis, 1)) * time.Millisecond
				}
			}
			if len(line) > 0 {
				continue
			}
			if s.lastID = id; len(bytes.TrimSpace(data)) > 0 && (kind == "" || kind == "message") && !take(data[:len(data)-1]) {
				return
			}
			data, kind = nil, ""
		}
	}
}
