package redact

import "bytes"

// indented calls visit with each line after text[at] that is indented past a column.
func (s *scanner) indented(at, column int, visit func(start, end int)) {
	for text := s.text; ; {
		line := span(text, at, func(c byte) bool { return !inLine(c) })
		start := span(text, line, isBlank)
		if start-line <= column || start == len(text) {
			return
		}
		at = span(text, start, inLine)
		s.passOver(start, at)
		visit(start, at)
	}
}

// block finds the lines that YAML takes as one string after a | or a >.
func (s *scanner) block(at, column int, atLeast look) {
	s.indented(at, column, func(start, end int) {
		if !startsWith(s.text[start:], "-----") {
			s.offer(start, end, atLeast)
		}
	})
}

// onNextLine finds a value that stands alone in the line below its name.
func (s *scanner) onNextLine(a assignment) {
	column, startsLine := margin(s.text, a.start)
	start := span(s.text[:min(len(s.text), a.value+maxName)], a.value, isSpace)
	if indent, _ := margin(s.text, start); !startsLine || indent <= column {
		return
	}
	end := span(s.text, start, func(c byte) bool { return c > ' ' })
	s.passOver(start, end)
	value := s.text[start:end]
	if len(value) > 2 && isQuote(value[0]) && value[len(value)-1] == value[0] {
		value, start = value[1:len(value)-1], start+1
	}
	if len(value) > 0 && endsLine(s.text, end) && !oneOf(value[0], "-+") && !oneOf(value[len(value)-1], ":,;") && !isCode(value) && !isSelector(value) && !isTypeOf(value, a.name) {
		s.offer(start, start+len(value), least(a.kind, mention))
	}
}

// manifestCursor knows whether the YAML document that ends at end is a Kubernetes Secret.
type manifestCursor struct {
	end      int
	isSecret bool
}

// manifestData finds the values under the "data:" of a Kubernetes Secret, whatever their names.
func (s *scanner) manifestData(name, sign int) {
	text, m := s.text, &s.manifest
	column, startsLine := margin(text, name)
	if !startsLine || text[sign] != ':' || inLine(byteAt(text, sign+1)) {
		return
	}
	if sign >= m.end {
		start := m.end + bytes.LastIndex(text[m.end:sign], []byte("\n---")) + 1
		m.end = len(text)
		if n := bytes.Index(text[sign:], []byte("\n---")); n >= 0 {
			m.end = sign + n
		}
		document := text[start:m.end]
		m.isSecret = contains(document, "kind: Secret\n") || contains(document, "kind: Secret\r") || endsWith(document, "kind: Secret")
	}
	if !m.isSecret {
		return
	}
	s.indented(sign+1, column, func(start, end int) {
		colon := span(text, start, isNameByte)
		if startsWith(text[colon:end], ": ") && !descriptive.Has(text[start:colon]) {
			next := s.next
			start, end = s.argumentAt(colon + 2)
			s.offer(start, end, word)
			s.next = next
		}
	})
}
