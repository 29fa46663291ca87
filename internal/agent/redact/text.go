package redact

import "bytes"

// inText finds the secrets of text of any kind, but for private keys. The edits are in no order.
func (r Redactor) inText(text []byte, layer int) []edit {
	if all(text, inIdentifier) { // as most names are. With no sign in it, nothing in it labels or quotes the rest
		s := scanner{Redactor: r, text: text}
		s.tokens()
		return r.known.find(r.matches(s.edits, text), text)
	}
	return r.embedded(r.disguised(r.inPlainText(nil, text, layer), text, layer), text, layer)
}

func (r Redactor) inPlainText(edits []edit, text []byte, layer int) []edit {
	s := scanner{Redactor: r, text: text, edits: edits}
	s.tokens()
	s.labelled()
	return r.inExcerpts(r.known.find(r.matches(s.edits, text), text), text, layer)
}

// scanner finds the secrets of one text, from its start to its end.
type scanner struct {
	Redactor
	text  []byte
	edits []edit
	// next is where the search goes on, and reread how much it has read in vain.
	next, reread int

	quotes   quoteCursor
	commands commandCursor
	manifest manifestCursor
}

// labelled finds the secrets that the text around them gives away.
func (s *scanner) labelled() {
	text := s.text
	for i := 0; i < len(text)-1; i = max(i+1, s.next) {
		switch text[i] {
		case ':':
			if startsWith(text[i:], "://") {
				s.inURL(i + 3)
			} else if !s.pgpass(i) {
				s.assigned(i)
			}
		case '=':
			s.grouped(i)
			s.assigned(i)
		case '-':
			if !isNameByte(byteAt(text, i-1)) {
				s.flagged(i)
			}
		case ' ', '\t':
			if isAlnum(byteAt(text, i-1)) {
				i = s.afterWord(i) - 1
			}
		case '|', '?':
			s.piped(i)
			s.fallback(i)
		case ',':
			if isQuote(byteAt(text, i-1)) {
				s.listed(i)
			}
		case '(':
			s.called(i)
		case '@':
			s.dataSource(i)
		case '>':
			s.element(i)
		}
	}
}

// offer hides a value if it has at least some look, and reports whether it did.
func (s *scanner) offer(start, end int, atLeast look) bool {
	if start >= end {
		return false
	}
	value := s.text[start:end]
	if lookOf(value) < atLeast {
		s.passOver(start, end)
		return false
	}
	start = end - len(withoutScheme(value))
	s.hideAround(start, end)
	s.next = max(s.next, end)
	return true
}

// passOver accounts for text that was read in vain. It is searched again, since it may
// hold another name, unless that is about to make the time grow faster than the text.
func (s *scanner) passOver(start, end int) {
	if s.reread += end - start; s.reread > 8*start+overlap {
		s.next = max(s.next, end)
	}
}

// hideAround hides a value but for the commands that a shell would run in it.
func (s *scanner) hideAround(start, end int) {
	for isMore := false; start < end; isMore = true {
		open, length := substitution(s.text[start:end])
		if open > 0 {
			s.note(s.text[start : start+open])
			s.edits = append(s.edits, edit{start: start, end: start + open, isMore: isMore})
		}
		start += open + length
	}
}

// substitution returns the place and the length of the first $(…) or `…` in text, or its end.
func substitution(text []byte) (at, length int) {
	for i, c := range text {
		closing := byte('`')
		if c == '$' && byteAt(text, i+1) == '(' {
			closing = ')'
		} else if c != '`' {
			continue
		}
		if n := bytes.IndexByte(text[i+1:], closing); n >= 0 {
			return i, n + 2
		}
		break
	}
	return len(text), 0
}

// quoteCursor knows which quotes are open at a place in a line.
type quoteCursor struct {
	at   int
	open byte
}

// openQuote returns the outermost quote that is open at text[at], or 0.
func (s *scanner) openQuote(at int) byte {
	q := &s.quotes
	if at < q.at {
		return q.open
	}
	if n := bytes.LastIndexByte(s.text[q.at:at], '\n'); n >= 0 {
		q.at, q.open = q.at+n+1, 0
	}
	for ; q.at < at; q.at++ {
		switch c := s.text[q.at]; {
		case c == '\\':
			q.at++
		case c == q.open:
			q.open = 0
		case q.open == 0 && isQuote(c):
			// An apostrophe follows a word, and the quote of b'…' only a prefix.
			if c == '"' || !isLetter(byteAt(s.text, q.at-1)) || !isLetter(byteAt(s.text, q.at-2)) {
				q.open = c
			}
		}
	}
	return q.open
}

// literal returns the inside of the string that opens at text[at]. Its quotes may be
// escaped or tripled, and have a prefix. A quote that ends the string around it, as in
// grep "password: " log, opens none.
func (s *scanner) literal(at int) (start, end int, ok bool) {
	text := s.text
	if oneOf(byteAt(text, at), "bfru@") && isQuote(byteAt(text, at+1)) {
		at++
	}
	if rest := text[min(at, len(text)):min(len(text), at+overlap)]; startsWith(rest, `"""`) || startsWith(rest, "'''") {
		if n := bytes.Index(rest[3:], rest[:3]); n >= 0 {
			return at + 3, at + 3 + n, true
		}
	}
	open := span(text[:min(len(text), at+maxName)], at, func(c byte) bool { return c == '\\' })
	quote := byteAt(text, open)
	if !isQuote(quote) {
		return at, at, false
	}
	start, escapes := open+1, 0
	for end = start; end < len(text) && inLine(text[end]); end++ {
		// Each layer of escaping doubles the backslashes of the layers within.
		if text[end] == quote && escapes%(2*(open-at+1)) == open-at {
			end -= open - at
			if open == at && s.openQuote(at) == quote && !all(text[start:end], func(c byte) bool { return inKey(c) || oneOf(c, "!@#%^*") }) {
				return at, at, false
			}
			return start, end, true
		}
		if escapes++; text[end] != '\\' {
			escapes = 0
		}
	}
	s.passOver(start, end)
	if s.openQuote(at) == quote && open == at {
		return at, at, false
	}
	// It is cut short, or goes on in the next line.
	return start, span(text, start, inShellWord), true
}

// bareWord returns the end of the word at text[at], without what closes a sentence or a bracket.
func (s *scanner) bareWord(at int) int {
	end := span(s.text, at, inShellWord)
	if n := bytes.Index(s.text[at:end], []byte(`\n`)); n >= 0 {
		s.passOver(at, end)
		end = at + n
	}
	if n := bytes.Index(s.text[at:end], []byte("$(")); n >= 0 {
		s.passOver(at, end)
		return at + n
	}
	end = at + len(bytes.TrimRight(s.text[at:end], `,.:)]}\`))
	if first, next := byteAt(s.text, at), byteAt(s.text, end); first == '[' && next == ']' || first == '{' && next == '}' {
		end++ // its own
	}
	return end
}

// argumentAt returns the string or the word at text[at].
func (s *scanner) argumentAt(at int) (start, end int) {
	if start, end, ok := s.literal(at); ok {
		return start, end
	}
	return at, s.bareWord(at)
}

// margin returns the column of text[at], and whether its line has nothing before it
// but indentation and what a diff, a list, a comment or a line number adds.
func margin(text []byte, at int) (column int, isFirst bool) {
	start := spanBack(text, at, func(c byte) bool { return isDigit(c) || oneOf(c, " \t+-#<>|:\xe2\x86\x92") })
	return at - start, oneOf(byteAt(text, start-1), "\n\x00")
}

// endsLine reports whether only blanks or a comment follow text[at] in its line.
func endsLine(text []byte, at int) bool {
	next := span(text[:min(len(text), at+maxName)], at, isBlank)
	return oneOf(byteAt(text, next), "\r\n\x00") || next > at && text[next] == '#'
}
