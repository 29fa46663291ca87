package redact

import (
	"bytes"
	"encoding/base64"
	"sync"
)

// A private key is found as runs of base64 that follow each other closely. What lies
// between them is layout: line ends, their escapes, quotes, the signs of a diff, line
// numbers. So one search of the raw bytes serves text and JSON of any depth.

const (
	// minKeyLine is the length of the shortest run that counts as a line, and fullKeyLine
	// that of a line that is not a key's last.
	minKeyLine  = 16
	fullKeyLine = 60
	// maxLayout is how much may lie between two lines of a key.
	maxLayout = 240
	dashes    = "-----"
)

type run struct{ start, end int }

func (r run) size() int { return r.end - r.start }

// width is size without the backslashes that escape a slash.
func (r run) width(data []byte) int { return r.size() - bytes.Count(data[r.start:r.end], []byte(`\`)) }

// privateKeys appends the lines of the private keys in data.
func (r Redactor) privateKeys(edits []edit, data []byte) []edit {
	var lines []run
	isDiff := sync.OnceValue(func() bool {
		return contains(data, "@@ -") || contains(data, `"lines"`) || contains(data, "\n@@") || contains(data, `\n@@`)
	})
	for at := 0; ; {
		line := nextKeyLine(data, at)
		if len(lines) > 0 && (line.size() == 0 || !isLayout(data[at:line.start], line)) {
			edits = r.hideKey(edits, data, keyAmong(data, lines, isDiff))
			lines = lines[:0]
		}
		if line.size() == 0 {
			return r.lastLines(edits, data)
		}
		lines, at = append(lines, line), line.end
	}
}

// lastLines appends the short line before each END, which may be all that is in sight.
func (r Redactor) lastLines(edits []edit, data []byte) []edit {
	for at := 0; ; {
		n := bytes.Index(data[at:], []byte(dashes+"END "))
		if n < 0 {
			return edits
		}
		from, marker := at, at+n
		if label, _ := labelAfter(data, run{marker, marker}); isPrivateLabel(label) {
			if marker-from > maxLayout {
				from = marker - maxLayout
				from += span(data[from:marker], 0, func(c byte) bool { return isBase64(c) || c == '\\' })
			}
			lines := shortLines(nil, data, from, marker)
			if last := len(lines) - 1; last >= 0 && isLayout(bytes.TrimRight(data[lines[last].end:marker], "-"), run{}) {
				edits = r.hideKey(edits, data, lines[last:])
			}
		}
		at = marker + len(dashes+"END ")
	}
}

// nextRun returns the first run of base64 from data[at] on. It leaves escapes whole.
func nextRun(data []byte, at int) run {
	for at < len(data) && !isBase64(data[at]) {
		if data[at] == '\\' && byteAt(data, at-1) != '\\' && escapedSign(data[at:]) > 0 {
			break
		}
		if at++; data[at-1] == '\\' && isBase64(byteAt(data, at)) {
			if at++; data[at-1] == 'u' {
				at = span(data[:min(len(data), at+4)], at, isHex)
			}
		}
	}
	end := at
	for {
		end = span(data, end, func(c byte) bool { return isAlnum(c) || c == '+' || c == '/' })
		if end == len(data) || data[end] != '\\' {
			return run{at, span(data, end, func(c byte) bool { return c == '=' })}
		}
		n := escapedSign(data[end:])
		if n == 0 {
			return run{at, end}
		}
		end += n
	}
}

// escapedSign returns the length of the escape of +, / or = that data starts with, or 0.
func escapedSign(data []byte) int {
	n := span(data[:min(len(data), 16)], 0, func(c byte) bool { return c == '\\' })
	switch rest := data[n:]; {
	case n == 0:
		return 0
	case startsWith(rest, "/"):
		return n + 1
	case len(rest) >= 5 && (is(rest[:5], "u002b") || is(rest[:5], "u003d")):
		return n + 5
	}
	return 0
}

// nextKeyLine returns the first run from data[at] on that is long and is no word, path or hash.
func nextKeyLine(data []byte, at int) run {
	for stop := at; at < len(data); {
		if at >= stop {
			at = longRun(data, at, minKeyLine, &escapedBase64)
			stop = span(data[:min(len(data), at+maxLayout)], at, escapedBase64.has)
		}
		r := nextRun(data, at)
		if at = max(r.end, at+1); r.size() < minKeyLine {
			continue
		}
		text := data[r.start:r.end]
		capitals, digits := count(text, isUpper), count(text, isDigit)
		if !all(text[1:], isHex) && count(text, isLetter) > 2 && (capitals >= min(len(text)/5, 6) || digits > 0 && !contains(text, "/")) {
			return withoutDiffSign(data, r)
		}
	}
	return run{}
}

// withoutDiffSign leaves out the + of an added line. Base64 comes in lines of even length.
func withoutDiffSign(data []byte, r run) run {
	if data[r.start] == '+' && (r.size()%2 == 1 || r.size() < fullKeyLine) {
		r.start++
	}
	return r
}

// isLayout reports whether a gap can lie between a part of a key and its next line.
func isLayout(gap []byte, next run) bool {
	if len(gap) > maxLayout || contains(gap, dashes) {
		return false
	}
	for i := 2; i < len(gap)-2 && next.size() < fullKeyLine; i++ {
		if gap[i] == ' ' && isLetter(gap[i-1]) && gap[i-2] != '\\' && isLetter(gap[i+1]) && isLetter(gap[i+2]) {
			return false // prose or code
		}
	}
	return true
}

// keyAmong returns those of some lines that are a private key's, with its short last one.
func keyAmong(data []byte, lines []run, isDiff func() bool) []run {
	first, last := lines[0], lines[len(lines)-1]
	begins, isBegun := labelBefore(data, first)
	ends, endsAt := labelAfter(data, last)
	switch {
	case isPrivateLabel(ends) && (isBegun || first.size() >= fullKeyLine || len(lines) == 1), isPrivateLabel(begins) && endsAt > 0:
		return withShortLines(data, lines, endsAt)
	case isPrivateLabel(begins), isPrivateLabel(ends):
	case isBegun || endsAt > 0: // a certificate, say
		return nil
	}
	// With an end out of sight, a key is lines of one width and a shorter one.
	var key []run
	for i := 0; i < len(lines); {
		n := i + 1
		for n < len(lines) && lines[n].width(data) == lines[i].width(data) {
			n++
		}
		head := decodedStart(data[lines[i].start:lines[i].end])
		isKey := i == 0 && isPrivateLabel(begins) || n >= len(lines)-1 && isPrivateLabel(ends) || startsKey(head) ||
			(lines[i].size() == 64 || lines[i].size() == 70) && n-i > 1 && isDiff() && isOpaque(data, lines[i:n])
		if isKey {
			if n < len(lines) && lines[n].width(data) < lines[i].width(data) && (lines[i].width(data) <= 76 || i == 0 && isBegun) {
				n++
			}
			key = append(key, lines[i:n]...)
		}
		i = n
	}
	if len(key) > 0 && isPrivateLabel(ends) {
		return withShortLines(data, key, endsAt)
	}
	if n := len(key); n > 0 && key[n-1] == last && last.size() >= fullKeyLine && last.width(data) <= 76 {
		short := shortLines(nil, data, last.end, min(len(data), last.end+maxLayout))
		if len(short) > 0 && short[0].size()%2 == 0 && isLayout(data[last.end:short[0].start], run{}) {
			key = append(key, short[0])
		}
	}
	return key
}

func isPrivateLabel(label []byte) bool { return contains(label, "PRIVATE KEY") }

// labelBefore returns the label of the BEGIN line that a line follows.
func labelBefore(data []byte, line run) ([]byte, bool) {
	before := data[max(0, line.start-2*maxLayout):line.start]
	if at := bytes.LastIndex(before, []byte("Private-Lines: ")); at >= 0 && len(before)-at < 32 { // PuTTY's
		return []byte("PRIVATE KEY"), true
	}
	at := bytes.LastIndex(before, []byte(dashes+"BEGIN "))
	if at < 0 {
		return nil, false
	}
	label, gap, found := bytes.Cut(before[at+len(dashes):], []byte(dashes))
	if !found || !isLayout(gap, line) {
		return nil, false
	}
	return label, true
}

// labelAfter returns the label of the END line that follows a line, and where that starts.
func labelAfter(data []byte, line run) ([]byte, int) {
	after := data[line.end:min(len(data), line.end+2*maxLayout)]
	at := bytes.Index(after, []byte(dashes+"END "))
	if at < 0 || !isLayout(bytes.TrimRight(after[:at], "-"), line) {
		return nil, 0
	}
	label, _, _ := bytes.Cut(after[at+len(dashes):], []byte(dashes))
	return label[:min(len(label), 40)], line.end + at
}

// withShortLines adds the lines that are too short to be found alone, up to data[end].
func withShortLines(data []byte, lines []run, end int) (key []run) {
	for i, line := range lines {
		key = append(key, line)
		stop := end
		if i+1 < len(lines) {
			stop = lines[i+1].start
		}
		key = shortLines(key, data, line.end, stop)
	}
	return key
}

// shortLines appends the runs from data[at] to data[stop] that could end a key.
func shortLines(lines []run, data []byte, at, stop int) []run {
	for at < stop {
		r := nextRun(data[:stop], at)
		if at = max(r.end, at+1); r.size() > 1 && oneOf(byteAt(data, r.end), "\r\n\\\"'` -") {
			if r = withoutDiffSign(data, r); isShortLine(data[r.start:r.end]) {
				lines = append(lines, r)
			}
		}
	}
	return lines
}

// isShortLine tells the end of a key from a number, a word or a sign.
func isShortLine(text []byte) bool {
	if len(text) >= 3 && len(bytes.Trim(text, "xX")) == 0 { // a mask
		return false
	}
	if endsWith(text, "=") {
		return count(text, isAlnum) > 0
	}
	return len(text) >= 4 && count(text, isLetter) > 1 && (count(text[1:], isUpper) > 0 || count(text, isDigit) > 0)
}

// decodedStart returns the first bytes that a line of base64 spells.
func decodedStart(line []byte) []byte {
	if len(line) < 40 || !oneOf(line[0], "MbL") {
		return nil
	}
	head := make([]byte, 48)
	n, _ := base64.StdEncoding.Decode(head, line[:span(line[:min(len(line), 64)], 0, isBase64)&^3])
	return head[:n]
}

// startsKey knows OpenSSH's format, PEM in base64, and the DER of PKCS #1, PKCS #8 and
// SEC 1: a sequence that begins with its version.
func startsKey(head []byte) bool {
	if len(head) < 12 || head[0] != 0x30 {
		return startsWith(head, "openssh-key-v1") || startsWith(head, dashes+"BEGIN ") && isPrivateLabel(head)
	}
	body := head[2:]
	if head[1] == 0x81 || head[1] == 0x82 {
		body = body[head[1]&3:]
	}
	return startsWith(body, "\x02\x01\x00\x30") && body[5] == 0x06 || startsWith(body, "\x02\x01\x00\x02") || startsWith(body, "\x02\x01\x01\x04")
}

// isOpaque reports whether lines spell neither text nor a part of a certificate.
func isOpaque(data []byte, lines []run) bool {
	var joined []byte
	for _, line := range lines[:min(len(lines), 8)] {
		joined = append(joined, data[line.start:line.end]...)
	}
	decoded, err := base64.StdEncoding.AppendDecode(nil, joined[:len(joined)&^3])
	return err == nil && count(decoded, func(c byte) bool { return c >= 0x80 })*4 > len(decoded) &&
		!contains(decoded, "\x06\x03\x55") && !contains(decoded, "\x2a\x86\x48")
}

func (r Redactor) hideKey(edits []edit, data []byte, key []run) []edit {
	for i, line := range key {
		r.note(data[line.start:line.end])
		edits = append(edits, edit{start: line.start, end: line.end, isCertain: true, isMore: i > 0})
	}
	return edits
}
