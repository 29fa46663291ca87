package redact

import (
	"bytes"
	"slices"

	"github.com/dsmlog/dsm/internal/base/text"
)

// assignment is a name with the sign that gives it a value.
type assignment struct {
	name       []byte
	start, end int // of the name
	kind       nameKind
	sign       string
	value      int // where the value starts
	// isTight means that no blank stands beside the sign.
	isTight bool
}

// assigned finds the value after the = or : at text[at], if its name is secret.
func (s *scanner) assigned(at int) {
	text := s.text
	a := assignment{end: spanBack(text, at, func(c byte) bool { return isBlank(c) || isQuote(c) || oneOf(c, `\[]?!*`) })}
	a.start = spanBack(text, a.end, func(c byte) bool { return isNameByte(c) || c >= 0x80 })
	if arrow := bytes.LastIndex(text[a.start:a.end], []byte("→")); arrow >= 0 { // after a line's number
		a.start += arrow + len("→")
	}
	if a.name = text[a.start:a.end]; len(a.name) == 0 || text[a.end] == '?' && a.end+1 < at {
		return
	}
	if a.kind = s.kindOf(a.name); a.kind == plainName && !s.namedOtherwise(&a, at) {
		return
	}
	after := at + 1
	switch a.sign = string(text[at : at+2]); a.sign {
	case "::":
		return
	case "==":
		after = span(text[:min(len(text), at+3)], at, func(c byte) bool { return c == '=' })
	case ":=", "=>", ":-":
		after++
	default:
		a.sign = a.sign[:1]
	}
	a.value = span(text, after, isBlank)
	a.isTight = a.end == at && a.value == after
	isFile := a.sign == ":" && byteAt(text, a.start-1) == '/' // as in "/etc/passwd: denied"
	if s.edited(a) || isFile || s.cookies(a) || s.literalValue(a) || a.sign == "==" {
		return
	}
	switch {
	case a.sign == ":" && !inLine(byteAt(text, a.value)):
		s.onNextLine(a)
	case a.sign == ":" && !a.isTight:
		s.afterColon(a)
	case a.isTight:
		s.afterTightSign(a)
	case a.end < at: // in "grep token= file", the file is no value
		s.afterSpacedSign(a)
	}
}

// sentenceEnds come between a secret's name and the colon, as in "the password is: …".
const sentenceEnds text.WordList = " is was to provided given used received "

// namedOtherwise gives a kind to a name that is secret only where it stands.
func (s *scanner) namedOtherwise(a *assignment, at int) bool {
	text, before := s.text, byteAt(s.text, a.start-1)
	switch {
	case (before == '?' || before == '&') && (is(a.name, "key") || is(a.name, "sig") || is(a.name, "code") || endsWith(a.name, "ignature")):
		if end := s.bareWord(at + 1); end-at > 16 {
			s.offer(at+1, end, random)
		}
	case string(a.name) == "PWD" && text[at] == '=':
		if byteAt(text, spanBack(text, a.start, isBlank)-1) == ';' && !isLocation(text[at+1:min(len(text), at+2)]) {
			a.kind = passwordName // in a connection string
		}
	case is(a.name, "key") && before == ' ': // API Key: …
		a.kind = s.kindOf(text[spanBack(text, a.start-1, isAlnum):a.end])
	case text[at] == ':' && before == ' ' && sentenceEnds.Has(a.name):
		a.kind = s.kindInSentence(wordBefore(text, a.start))
	case is(a.name, "value") || is(a.name, "default"):
		a.kind = s.kindBeforeValue(a.start)
	case is(a.name, "data") || is(a.name, "stringdata"):
		s.manifestData(a.start, at)
	case text[at] == '=' && byteAt(text, at-1) == ' ':
		s.declared(a)
	}
	return a.kind != plainName
}

// kindBeforeValue knows "name: DB_PASSWORD" with "value: …" after it, and Terraform's
// variable "db_password" with its default.
func (s *scanner) kindBeforeValue(start int) nameKind {
	previous := func() []byte {
		end := spanBack(s.text, start, func(c byte) bool { return !isLetter(c) })
		start = spanBack(s.text, end, func(c byte) bool { return isNameByte(c) || c == '/' })
		return s.text[start:end]
	}
	name := previous()
	for i := 0; i < 2 && (is(name, "string") || is(name, "true")); i++ { // type = string
		previous()
		name = previous()
	}
	if kind := s.kindOf(name); kind != plainName {
		if label := previous(); isLabelName(label) || is(label, "variable") {
			return kind
		}
	}
	return plainName
}

// declared finds the name before a type, as in "apiKey string =" and "key: Optional[str] =".
func (s *scanner) declared(a *assignment) {
	text := s.text
	start := spanBack(text, a.end, func(c byte) bool { return inIdentifier(c) || oneOf(c, "[]&'|? ") })
	switch {
	case byteAt(text, start-1) == ':' && a.end-start < 40:
		start--
	case is(a.name, "string") || is(a.name, "byte"):
		start = spanBack(text, a.start, func(c byte) bool { return c == '[' || c == ']' })
	default:
		return
	}
	name, _ := wordBefore(text, start)
	a.kind = s.kindOf(name)
}

// conversions make a value of a literal, and do not look one up by it.
const conversions text.WordList = " byte bytes string str secretstr secretbytes secretstring some from new of ptr b64decode fromhex "

// minLiteral is the length from which a plain word in source code may be a password.
// Shorter ones are nearly all a test's.
const minLiteral = 6

// literalValue finds a value that is written as a string, and reports whether one is.
func (s *scanner) literalValue(a assignment) bool {
	text, atLeast := s.text, least(a.kind, setting)
	isVariable := a.isTight && a.sign == "=" && (isVariable(a.name) || a.name[0] == '-')
	if isVariable {
		atLeast = least(a.kind, argument)
	} else if a.sign == "==" {
		atLeast = least(a.kind, mention)
	} else if isQuote(text[a.end]) { // a member of an object
		atLeast = min(atLeast, odd)
	}
	at := a.value
	if startsWith(text[at:], "new ") {
		at += len("new ")
	}
	if open := span(text[:min(len(text), at+maxName)], at, func(c byte) bool { return inIdentifier(c) || oneOf(c, "[]:") }); open > at && byteAt(text, open) == '(' {
		if !conversions.Has(text[spanBack(text, open, isAlnum):open]) {
			atLeast = random
		}
		at = open + 1
	} else if oneOf(byteAt(text, at), "[({") && isQuote(byteAt(text, span(text, at+1, isSpace))) {
		s.bracketed(at)
		return true
	}
	if byteAt(text, at) == '`' && !a.isTight { // not a shell's, which runs
		end := span(text, at+1, func(c byte) bool { return c > ' ' && c != '`' })
		return byteAt(text, end) == '`' && s.offer(at+1, end, max(atLeast, odd))
	}
	start, end, ok := s.literal(at)
	if !ok {
		return false
	}
	if isVariable && start == at+1 && byteAt(text, end) != text[at] {
		// A value of several lines ends with its quote, at the end of one.
		n := bytes.IndexByte(text[start:min(len(text), start+overlap)], text[at])
		if n > 0 && endsLine(text, start+n+1) && !contains(text[start:start+n], "-----") && !isPlaceholder(text[start:start+n]) {
			end, atLeast = start+n, common
		}
	}
	if value := text[start:end]; a.kind != chosenName && (contains(value, "-----") || !isVariable && (len(value) < minLiteral && !isQuote(text[a.end]) || repeatsName(value, a.name))) {
		s.passOver(start, end)
		return true
	}
	s.offer(start, end, atLeast)
	return true
}

// repeatsName reports whether a value is words, and one of them the last of its name:
// it names the secret, as in DB_PASSWORD = "db.password" or password=user_password.
func repeatsName(value, name []byte) bool {
	return all(value, func(c byte) bool { return isLetter(c) || oneOf(c, "_-.:/ ") }) && holdsLastWord(value, name)
}

func holdsLastWord(value, name []byte) bool {
	if len(value) > maxName || len(name) > maxName {
		return false
	}
	var nameWords, valueWords [2 * maxName]byte
	_, last := cutLastWord(appendWords(nameWords[:0], name))
	return len(last) > 2 && bytes.Contains(appendWords(valueWords[:0], value), last)
}

// bracketed finds the secrets among the strings of the list or object that opens at text[at].
func (s *scanner) bracketed(at int) {
	text, isDescribed := s.text, false
	for i := at + 1; i < min(len(text), at+1024) && !oneOf(text[i], ")]}") && s.next <= i; i++ {
		if !isQuote(text[i]) {
			continue
		}
		start, end, ok := s.literal(i)
		if !ok {
			return
		}
		s.passOver(i, end+maxName) // judging a string costs more than reading it
		if i = end; oneOf(byteAt(text, span(text, end+1, isBlank)), ":=") {
			isDescribed = descriptive.Has(text[start:end])
		} else if next := s.next; !isDescribed && !bytes.ContainsAny(bytes.TrimRight(text[start:end], "="), `=\`) && !isAddress(text[start:end]) {
			s.offer(start, end, odd)
			s.next = next // the names in it have rules of their own
		}
	}
}

func isAddress(value []byte) bool {
	user, host, found := bytes.Cut(value, []byte("@"))
	return found && all(user, isNameByte) && all(host, isNameByte) && slices.Contains(host, '.')
}

// afterTightSign finds the value of name=value or name:value.
func (s *scanner) afterTightSign(a assignment) {
	text := s.text
	end := s.bareWord(a.value)
	if byteAt(text, a.value) == '(' && byteAt(text, end) == '|' && all(text[a.value+1:end], isLetter) {
		return // a pattern's alternatives
	}
	_, startsLine := margin(text, a.start)
	if startsLine && a.sign == "=" {
		// A line of an environment file, whose value may hold any sign.
		lineEnd := span(text, a.value, func(c byte) bool { return c > ' ' })
		s.passOver(a.value, lineEnd)
		if line := text[a.value:lineEnd]; endsLine(text, lineEnd) && len(line) > 0 && line[0] != '`' && !oneOf(line[len(line)-1], ",;\\") &&
			(isVariable(a.name) || !isCode(line)) && !holdsPair(line) {
			end = lineEnd
		}
	}
	if comma := bytes.IndexByte(text[a.value:end], ','); comma > 0 && !isVariable(a.name) && !startsLine {
		s.passOver(a.value, end)
		end = a.value + comma
	}
	value, atLeast := text[a.value:end], max(word, least(a.kind, argument))
	switch before := byteAt(text, spanBack(text, a.start, isBlank)-1); {
	case a.kind == chosenName:
		atLeast = plain
	case schemes.Has(value) && byteAt(text, end) == ' ':
		s.credentials(end + 1)
		return
	case a.sign == ":-" && byteAt(text, a.start-1) == '{': // ${NAME:-default}
	case a.sign != "=":
		if atLeast = least(a.kind, mention); isCode(value) || isVariableOf(value, a.name) || bytes.ContainsAny(value, ":/") && lookOf(value) < random {
			atLeast = never
		} else if isUpper(a.name[0]) && contains(text[max(0, a.start-maxName):a.start], "{") {
			atLeast = least(a.kind, setting) // a struct as Go prints it
		}
	case is(a.name, "auth") && !startsLine: // names a method
		atLeast = random
	case isVariable(a.name) && !oneOf(before, "(,") || a.name[0] == '-':
		atLeast = leastAfterFlag(a.kind, a.name)
		if repeatsName(value, a.name) && len(value) > len("password") {
			atLeast = word
		}
	case isCode(value) && !oneOf(before, "?&;"), repeatsName(value, a.name):
		atLeast = never
	case isReference(value) && (oneOf(before, "({") || before == ',' && isBlank(byteAt(text, a.start-1)) || closesArgument(text, end) || isMember(a.name)):
		// An argument of a call. A repr has the same form, and a value in the variable's place.
		if atLeast = long; a.kind == vagueName || slices.Contains(value, '_') || slices.Contains(value, '.') {
			atLeast = random
		}
	case a.kind == vagueName && !startsLine && !oneOf(byteAt(text, a.start-1), "?&"):
		atLeast = odd
	}
	s.offer(a.value, end, atLeast)
}

func closesArgument(text []byte, at int) bool {
	return byteAt(text, at) == ')' || byteAt(text, at) == ',' && isSpace(byteAt(text, at+1))
}

func isMember(name []byte) bool { return startsWith(name, "this.") || startsWith(name, "self.") }

// holdsPair reports whether a value goes on with another setting, as in a=1&b=2.
func holdsPair(value []byte) bool {
	sign := bytes.IndexAny(value, "&;")
	end := span(value, sign+1, func(c byte) bool { return isLetter(c) || c == '_' })
	return sign >= 0 && end > sign+2 && byteAt(value, end) == '='
}

// afterSpacedSign finds the value of name = value, which is seldom one outside an INI file.
func (s *scanner) afterSpacedSign(a assignment) {
	end := span(s.text, a.value, func(c byte) bool { return c > ' ' })
	value := s.text[a.value:end]
	_, startsLine := margin(s.text, a.start)
	switch {
	case a.kind == chosenName:
		s.offer(a.value, s.bareWord(a.value), plain)
	case len(value) == 0 || !endsLine(s.text, end) || isCode(value) || oneOf(value[len(value)-1], ";,") || a.sign != "=":
		s.passOver(a.value, end)
	case startsLine && s.isInSection(a.start):
		s.offer(a.value, end, least(a.kind, setting))
	case !startsLine || isReference(value) && (bytes.ContainsAny(value, "._") || isVariable(value)):
		s.offer(a.value, end, random)
	default:
		s.offer(a.value, end, least(a.kind, mention))
	}
}

// isInSection reports whether a line such as [client] comes not long before text[at].
func (s *scanner) isInSection(at int) bool {
	before := s.text[max(0, at-512):at]
	open := bytes.LastIndexByte(before, '[')
	end := span(before, open+1, func(c byte) bool { return isNameByte(c) || c == ' ' })
	_, startsLine := margin(before, max(open, 0))
	return open >= 0 && startsLine && byteAt(before, end) == ']' && endsLine(before, end+1)
}

// afterColon finds the value of "name: value": in YAML, a header, a log or prose.
func (s *scanner) afterColon(a assignment) {
	text := s.text
	end := s.bareWord(a.value)
	if schemes.Has(text[a.value:end]) && byteAt(text, end) == ' ' {
		s.credentials(end + 1)
		return
	}
	indent, startsLine := margin(text, a.start)
	atLeast := least(a.kind, mention)
	if isQuote(byteAt(text, a.start-1)) && byteAt(text, end) == text[a.start-1] && isHeader(a.name) && !isCookieHeader(a.name) {
		atLeast = word // all of a quoted header
	}
	if startsLine || is(a.name, "key") {
		lineEnd := span(text, a.value, inLine)
		s.passOver(a.value, lineEnd)
		line, _, _ := bytes.Cut(text[a.value:lineEnd], []byte(" #"))
		line = bytes.TrimRight(line, " \t")
		switch {
		case len(line) == 0:
			return
		case oneOf(line[0], "|>") && len(bytes.Trim(line, "|>+-")) == 0:
			s.block(lineEnd, indent, least(a.kind, setting))
			return
		case oneOf(line[len(line)-1], ",;{(") || isCode(line):
		case !bytes.ContainsAny(line, " \t"):
			end, atLeast = a.value+len(line), least(a.kind, setting)
			if isTypeName(line) {
				atLeast = max(atLeast, odd)
			}
		case a.kind >= passwordName && bytes.Count(line, []byte(" ")) >= 2 && all(line, func(c byte) bool { return isLower(c) || c == ' ' }):
			end, atLeast = a.value+len(line), least(a.kind, setting) // a passphrase
		}
	}
	value := text[a.value:end]
	switch {
	case a.kind == chosenName:
	case isCode(value), repeatsName(value, a.name), isTypeOf(value, a.name):
		atLeast = never
	case isVariableOf(value, a.name) && !endsLine(text, end), isSelector(value):
		atLeast = random
	case isReference(value) && oneOf(byteAt(text, end), ",;)") && endsLine(text, end+1):
		if atLeast = max(atLeast, long); count(value, isDigit) < 2 {
			atLeast = random
		}
	}
	s.offer(a.value, end, atLeast)
}

// isCode reports whether a value is an expression: a call, an index, a type with parameters.
func isCode(value []byte) bool {
	start := span(value, 0, func(c byte) bool { return oneOf(c, "&*!([]{-") })
	end := span(value, start, func(c byte) bool { return inIdentifier(c) || oneOf(c, "$?:") })
	name := value[start:end]
	switch {
	case len(name) == 0:
		return start > 0 && (start == len(value) || isQuote(value[start]))
	case end == len(value)-1 && value[end] == '(', isMember(name):
		return true
	case startsWith(name, "0x") && len(name) <= 18 && end == len(value):
		return true
	case isDigit(name[0]) || spell(name).isJumbled():
		return false
	case end == len(value):
		return start > 0 && (count(name, isDigit) < 3 || slices.Contains(name, '.'))
	}
	return start > 1 && value[end] == '{' || (oneOf(value[end], "([{<") || startsWith(value[end:], "->")) && count(name, isDigit) < 4 && !spell(value).isRandom() ||
		slices.Contains(name, '.') && oneOf(value[end], "([),;")
}

// isReference reports whether a value could be a variable or a member of one.
func isReference(value []byte) bool {
	return len(value) > 0 && !isDigit(value[0]) && all(value, func(c byte) bool { return inIdentifier(c) || c == '?' }) && !endsWith(value, "?")
}

// isVariableOf reports whether a value is spelled as a variable that holds what a name stands for.
func isVariableOf(value, name []byte) bool {
	return isSelector(value) || isReference(value) && holdsLastWord(value, name) && !isUpper(value[0])
}

// isSelector knows config.apiKey and tls.X25519.
func isSelector(value []byte) bool {
	dot := bytes.IndexByte(value, '.')
	return dot > 0 && isReference(value) && (dot > 1 && all(value[1:dot], isLower) || !spell(value).isRandom())
}

// isTypeName reports whether a value is spelled as SecretStr or Token is.
func isTypeName(value []byte) bool {
	return isUpper(value[0]) && isLower(byteAt(value, 1)) && all(value, isLetter)
}

// isTypeOf reports whether a value is spelled as Ed25519PrivateKey is, under the name private_key.
func isTypeOf(value, name []byte) bool {
	last := value[spanBack(value, len(value), isLower):]
	return isReference(value) && len(last) < len(value)-1 && isUpper(value[len(value)-len(last)-1]) && holdsLastWord(value[len(value)-len(last)-1:], name)
}

// credentials finds what follows a scheme such as Bearer.
func (s *scanner) credentials(at int) {
	end := span(s.text, at, func(c byte) bool { return inKey(c) || c == ':' || c == '|' })
	end = at + len(bytes.TrimRight(s.text[at:end], ".:|"))
	if value := bytes.TrimRight(s.text[at:end], "="); slices.Contains(value, '=') || lookOf(value) < odd {
		s.passOver(at, end) // a parameter, as in Digest realm="x"
		return
	}
	s.offer(at, end, odd)
}

// cookieAttributes stand among a header's cookies, and are none.
const cookieAttributes text.WordList = " path domain expires max-age samesite version comment port "

// cookies finds the values in a Cookie header, and reports whether it is one.
func (s *scanner) cookies(a assignment) (found bool) {
	if !isCookieHeader(a.name) || a.kind == chosenName {
		return false
	}
	at := a.value
	if isQuote(byteAt(s.text, at)) {
		at++
	}
	return s.cookieValues(at)
}

func (s *scanner) cookieValues(at int) (found bool) {
	for text := s.text; ; found = true {
		sign := span(text[:min(len(text), at+maxName)], at, isNameByte)
		if sign == at || byteAt(text, sign) != '=' {
			return found
		}
		end := s.bareWord(sign + 1)
		if name := text[at:sign]; !cookieAttributes.Has(name) {
			atLeast := random
			if s.kindOf(name) != plainName || contains(bytes.ToLower(name), "sess") || endsWith(bytes.ToLower(name), "sid") {
				atLeast = odd
			}
			s.offer(sign+1, end, atLeast)
		}
		if s.next = max(s.next, end); byteAt(text, end) != ';' {
			return true
		}
		at = span(text, end+1, isBlank)
	}
}
