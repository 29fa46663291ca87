package transcript

import (
	"bytes"
	"cmp"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/format/shape"
)

// Older versions of Codex write only running totals, and begin a fork or a sub-agent
// with a copy of its parent's lines, under new times or the old.

// copying is how long after a file's start a line is taken for a copy, if the parent's file is not there to tell.
const copying = time.Second

func codexUsage(usage jsonx.Fields) shape.Usage {
	return shape.Usage{
		InputTokens: countOf(usage["input_tokens"]), OutputTokens: countOf(usage["output_tokens"]),
		CacheReadTokens: countOf(usage["cached_input_tokens"]), CacheWriteTokens: countOf(usage["cache_write_input_tokens"]),
	}
}

// advance returns the call by which a running total has grown, or nil if it is repeated.
func (c *Cursor) advance(total, last shape.Usage) *piece {
	before := c.Total
	if c.Total = total; isZero(total) || bytes.Equal(total.JSON(), before.JSON()) {
		return nil
	}
	if last == (shape.Usage{}) {
		since := func(now, then *int64) *int64 {
			if now == nil || then == nil || *then > *now {
				return now
			}
			return new(*now - *then)
		}
		last = shape.Usage{
			InputTokens: since(total.InputTokens, before.InputTokens), OutputTokens: since(total.OutputTokens, before.OutputTokens),
			CacheReadTokens: since(total.CacheReadTokens, before.CacheReadTokens), CacheWriteTokens: since(total.CacheWriteTokens, before.CacheWriteTokens),
		}
	}
	return &piece{Reply: Reply{ID: string(total.JSON()), ModelCall: shape.ModelCall{Usage: last}}, ends: true}
}

// codexInherited returns the cursor after the last count that a file has from its parent.
func codexInherited(path string) (past Cursor) {
	h := Head{Path: path}
	var own, model string
	var totals []string
	parent := ""
	eachLine(path, func(text []byte, end int64) bool {
		f := fieldsOf(text)
		if own == "" {
			meta := f.Object("payload")
			own, h.Start = meta.Text("id"), timeOf(f, "timestamp")
			// One that names its history copies none, and itemizes.
			if past.Itemized = meta.Has("history_base"); !identifyCodex(f, &h) || h.From == "" || past.Itemized {
				return false
			}
			return own != ""
		}
		said := &line{want: Talk}
		parseCodex(f, said)
		switch model = cmp.Or(said.model, model); {
		case said.itemized:
			if thread := f.Object("payload").Text("thread_id"); thread == own {
				return false
			} else if thread == "" {
				return true
			}
		case said.total == nil || isZero(*said.total):
			return true
		default:
			if parent == "" {
				parent = codexParent(h)
				totals = codexTotals(parent)
			}
			at := slices.Index(totals, string(said.total.JSON()))
			if totals = totals[max(at, 0):]; at < 0 && (parent != "" || timeOf(f, "timestamp").Sub(h.Start) >= copying) {
				return false
			}
			past.Total = *said.total
		}
		past.Offset, past.Model, past.Known = end, model, true
		return true
	})
	return past
}

func codexTotals(path string) (totals []string) {
	eachLine(path, func(text []byte, _ int64) bool {
		if bytes.Contains(text, []byte(`"token_count"`)) {
			said := &line{want: Talk}
			if parseCodex(fieldsOf(text), said); said.total != nil {
				totals = append(totals, string(said.total.JSON()))
			}
		}
		return true
	})
	return totals
}

// codexParent looks beside a file, and then in all of Codex's folders.
func codexParent(child Head) string {
	dir, name := filepath.Dir(child.Path), "rollout-*-"+child.From+".jsonl"
	if files := disk.Glob(dir, name); len(files) > 0 {
		return files[0]
	}
	for _, home := range []string{filepath.Join(dir, "../../../.."), filepath.Dir(dir)} {
		if files := append(disk.Glob(home, "sessions/*/*/*/"+name), disk.Glob(home, "archived_sessions/"+name)...); len(files) > 0 {
			return files[0]
		}
	}
	for _, path := range disk.Glob(dir, "*.jsonl") { // it may have been renamed
		id := ""
		if !strings.HasPrefix(filepath.Base(path), "rollout-2") {
			eachLine(path, func(text []byte, _ int64) bool { id = fieldsOf(text).Object("payload").Text("id"); return false })
		}
		if id == child.From && id != "" {
			return path
		}
	}
	return ""
}
