package redact

import (
	"bytes"
	"slices"

	"github.com/dsmlog/dsm/internal/base/text"
)

// webhooks begin the URLs whose path is a secret.
var webhooks = [...]string{
	"hooks.slack.com/services/", "hooks.slack.com/workflows/", "hooks.slack.com/triggers/", "discord.com/api/webhooks/",
	"discordapp.com/api/webhooks/", "api.telegram.org/bot", "hooks.zapier.com/hooks/catch/",
}

// inURL finds the password of the URL whose authority is at text[at], a token in the
// place of its user, or the path of a webhook.
func (s *scanner) inURL(at int) {
	text := s.text
	path := at + 1 + span(text[at:min(len(text), at+maxName)], 0, isNameByte)
	if endsWith(text[:min(len(text), path)], ".webhook.office.com/") {
		s.offer(path, span(text, path, func(c byte) bool { return inKey(c) || c == '@' }), odd)
		return
	}
	for _, hook := range webhooks {
		if startsWith(text[at:], hook) {
			start := at + len(hook)
			s.offer(start, span(text, start, func(c byte) bool { return isNameByte(c) || c == ':' || c == '/' && hook[len(hook)-1] == '/' }), odd)
			return
		}
	}
	rest, _, _ := bytes.Cut(text[at:min(len(text), at+2048)], []byte("://"))
	rest = rest[:span(rest, 0, func(c byte) bool { return c > ' ' && !oneOf(c, "\"\\<>`") })]
	database := databases.Has(text[spanBack(text, at-len("://"), isAlnum) : at-len("://")])
	hosts := hostsWithPorts(rest)
	at, rest = at+hosts, rest[hosts:]
	authority := rest[:span(rest, 0, func(c byte) bool { return c != '/' })]
	colon, sign := bytes.IndexByte(authority, ':'), bytes.LastIndexByte(authority, '@')
	if sign < 0 && colon >= 0 && authority[0] != '[' {
		// A password may hold a slash, if no port can be meant.
		if port := span(authority, colon+1, isDigit); port < len(authority) && !oneOf(authority[port], "?#${%") || port-colon > 6 ||
			port == colon+1 && port == len(authority) && colon > 1 {
			if sign = bytes.IndexByte(rest, '@'); sign > 0 && bytes.ContainsAny(rest[colon+1:sign], "|;,'()") {
				return
			}
		}
	}
	switch {
	case 0 <= colon && colon < sign:
		// The host follows the last @ of all, but for one in a query or a path.
		end := span(rest, sign, func(c byte) bool { return !oneOf(c, "?|;,'()") && (database || c != '/') })
		sign = bytes.LastIndexByte(rest[:end], '@')
		if !is(rest[colon+1:sign], "x-oauth-basic") && s.offer(at+colon+1, at+sign, word) || lookOf(rest[:colon]) < random {
			return
		}
		s.offer(at, at+colon, random) // token:x-oauth-basic
	case sign > 0:
		s.offer(at, at+sign, random)
	}
}

// databases are the schemes whose paths hold no @. "srv" ends mongodb+srv.
const databases text.WordList = " postgres postgresql mysql mariadb mssql sqlserver mongodb srv redis rediss amqp amqps " +
	"asyncpg psycopg psycopg2 pymysql clickhouse nats mqtt smtp smtps "

// hostsWithPorts returns the length of what comes before the user in a:1,b:2,user:password@c.
func hostsWithPorts(authority []byte) (length int) {
	for at := 0; ; {
		colon := span(authority, at, isNameByte)
		if byteAt(authority, colon) != ':' {
			return length
		}
		length, at = at, span(authority, colon+1, isDigit)+1
		if at == colon+2 || byteAt(authority, at-1) != ',' {
			return length
		}
	}
}

// dataSource finds the password before the @ at text[at] in user:password@tcp(host).
func (s *scanner) dataSource(at int) {
	if rest := s.text[at:]; startsWith(rest, "@tcp(") || startsWith(rest, "@unix(") {
		start := spanBack(s.text, at, func(c byte) bool { return c > ' ' && !oneOf(c, "\"'`") })
		if colon := bytes.IndexByte(s.text[start:at], ':'); colon >= 0 && !startsWith(s.text[start+colon:], "://") {
			s.offer(start+colon+1, at, word)
		}
	}
}

// pgpass finds the password of host:port:database:user:password, if the colon at
// text[at] is the first of such a line.
func (s *scanner) pgpass(at int) bool {
	text := s.text
	port := span(text[:min(len(text), at+7)], at+1, isDigit)
	if byteAt(text, at+1) == '*' {
		port++
	} else if port-at <= 4 {
		return false
	}
	inField := func(c byte) bool { return isNameByte(c) || c == '*' }
	host, end := spanBack(text, at, inField), port
	for range 2 {
		if byteAt(text, end) != ':' || !isLetter(byteAt(text, end+1)) && byteAt(text, end+1) != '*' {
			return false
		}
		end = span(text[:min(len(text), end+maxName)], end+1, inField)
	}
	if host == at || byteAt(text, end) != ':' || oneOf(byteAt(text, host-1), ":/[") || isLocation(text[host:at]) ||
		all(text[host:end], func(c byte) bool { return isHex(c) || c == ':' }) {
		return false
	}
	stop := span(text, end+1, func(c byte) bool { return c > ' ' && !isQuote(c) })
	if password := text[end+1 : stop]; slices.Contains(password, ':') && !contains(password, `\:`) {
		s.passOver(end, stop)
		return false
	}
	return s.offer(end+1, stop, word)
}

// links stand between a secret's name and its value in a sentence.
const links text.WordList = " is was to as be now "

// afterWord applies the rules for the blank at text[at], and returns where the next sign may be.
func (s *scanner) afterWord(at int) int {
	text := s.text
	if endsAsSetter(text[:at]) {
		s.setting(at)
	}
	// Most words are followed by a plain one, and that is quicker to see than a name.
	end := span(text, span(text, at, isBlank), isLower)
	if c := byteAt(text, end); c != ' ' && c != ',' && inLine(c) || takesPlainWord(text[:at]) {
		s.spaced(at)
	}
	return end
}

// spaced finds the value after the blank at text[at], if the words before it name one:
// "ENV API_KEY value", "the password is value", "IDENTIFIED BY 'value'", or a netrc file's.
func (s *scanner) spaced(at int) {
	text := s.text
	next := span(text, at, isBlank)
	quote := byteAt(text, next)
	isQuoted := isQuote(quote) || quote == '`' || quote == '\\'
	if oneOf(quote, "=:-({[|") {
		return
	}
	name, start := wordBefore(text, at)
	if len(name) == 0 || name[0] == '-' || byteAt(text, start-1) == '/' {
		return
	}
	previous, previousStart := wordBefore(text, start)
	var kind nameKind
	switch {
	case is(name, "bearer"):
		s.credentials(next)
		return
	case is(name, "by") && is(previous, "identified") && (quote == '\'' || isUpper(name[0])), is(name, "by") && endsWith(previous, "_password"):
		kind = passwordName
	case is(name, "or") && isQuoted:
		s.fallback(start)
		return
	case len(name) <= 3 && links.Has(name):
		kind = s.kindInSentence(previous, previousStart)
	case is(name, "key"):
		kind = s.kindOf(text[previousStart:at])
	default:
		kind = s.kindOf(name)
	}
	if s.positional(name, next) || kind == plainName {
		return
	}
	if isQuoted {
		if start, end, ok := s.literal(next); ok {
			s.offer(start, end, least(kind, setting))
		} else if end := span(text, next+1, inShellWord); quote == '`' && byteAt(text, end) == '`' && !isCode(text[next+1:end]) {
			s.offer(next+1, end, least(kind, mention))
		}
		return
	}
	end, atLeast := s.bareWord(next), random
	value := text[next:end]
	switch {
	case string(name) == "password" && s.isNetrc(start), string(name) == "requirepass" && endsLine(text, end):
		end, atLeast = span(text, next, func(c byte) bool { return c > ' ' && !isQuote(c) && c != '\\' }), word
	case isCode(value) || contains(value, "](") || slices.Contains(bytes.TrimRight(value, "="), '=') || isSelector(value):
		atLeast = never
	case isVariable(name) && is(previous, "env"):
		atLeast = least(kind, setting)
	case isJoinedWords(value):
		atLeast = never
	case links.Has(name), kind == passwordName && (introductions.Has(previous) || byteAt(text, start-2) == ',' && is(name, "password")):
		atLeast = least(kind, mention)
	}
	s.offer(next, end, atLeast)
}

// introductions come before "password" when the password itself follows.
const introductions text.WordList = " with and the my using use temporary new default "

// isJoinedWords knows base64-encoded, src/v2/handlers and the name of a Kubernetes object.
func isJoinedWords(value []byte) bool {
	parts := bytes.FieldsFunc(value[:min(len(value), maxName)], func(c rune) bool { return c == '-' || c == '/' || c == '_' })
	return len(parts) > 1 && !slices.ContainsFunc(parts, func(part []byte) bool { return len(part) >= 12 || !all(part, isAlnum) }) &&
		slices.ContainsFunc(parts, func(part []byte) bool { return all(part, isLower) && isSpoken(part) })
}

// takesPlainWord reports whether text ends with a word after which even a plain one may be a secret.
func takesPlainWord(text []byte) bool {
	return endsWith(text, "password") || endsWith(text, "AUTH") || endsWith(text, "requirepass")
}

// kindInSentence returns the kind of the subject that ends with a word, as in "the API key"
// and "the password for the database".
func (s *scanner) kindInSentence(last []byte, start int) nameKind {
	for range 5 {
		previous, previousStart := wordBefore(s.text, start)
		if is(last, "key") {
			last = s.text[previousStart : start+len(last)]
		}
		if kind := s.kindOf(last); kind != plainName {
			return kind
		}
		if near := s.text[max(0, start-24):start]; len(previous) == 0 || !contains(near, " for ") && !is(last, "for") {
			break
		}
		last, start = previous, previousStart
	}
	return plainName
}

// isNetrc reports whether "login NAME" or "machine NAME" comes before text[at].
func (s *scanner) isNetrc(at int) bool {
	at = spanBack(s.text, spanBack(s.text, at, isSpace), func(c byte) bool { return c > ' ' })
	keyword, start := wordBefore(s.text, at)
	before := s.text[max(0, start-maxName):start]
	return string(keyword) == "login" && (contains(before, "machine ") || contains(before, "default")) ||
		string(keyword) == "machine" && !isLetter(byteAt(s.text, start-2))
}

// fallback finds the literal after the ||, ?? or "or" at text[at], if a secret is looked up before it.
func (s *scanner) fallback(at int) {
	text := s.text
	if !startsWith(text[at:], "|| ") && !startsWith(text[at:], "?? ") && !startsWith(text[at:], "or ") {
		return
	}
	end := spanBack(text, at, func(c byte) bool { return oneOf(c, ` "')]`) })
	if name := text[spanBack(text, end, func(c byte) bool { return isAlnum(c) || c == '_' }):end]; isVariable(name) {
		if kind := s.kindOf(name); kind != plainName {
			start, end, _ := s.literal(at + 3)
			s.offer(start, end, least(kind, setting))
		}
	}
}

// listed finds the string after the comma at text[at], if the string before makes it a
// secret: ['--password', 'value'], set("X-Api-Key", "value"), getenv("TOKEN", "value").
func (s *scanner) listed(at int) {
	text := s.text
	open := spanBack(text, at-1, isNameByte)
	if open == at-1 || byteAt(text, open-1) != text[at-1] {
		return
	}
	name, next := text[open:at-1], span(text, at+1, isSpace)
	if name[0] == '-' {
		if rule := s.flagRule(s.commandAt(open), name); rule.takesSecret() {
			// Where an option is declared, its variable's name may follow it.
			if start, end, _ := s.literal(next); !bytes.Equal(bytes.ReplaceAll(text[start:end], []byte("_"), []byte("-")), bytes.TrimLeft(name, "-")) {
				s.offerArgument(rule, start, end)
			}
		}
		return
	}
	kind := s.kindOf(name)
	if kind == plainName {
		return
	}
	if startsWith(text[next:], "default=") {
		next += len("default=")
	}
	start, end, _ := s.literal(next)
	isFirst := oneOf(byteAt(text, open-2), "([{")
	switch value := text[start:end]; {
	case isCookieHeader(name):
		s.cookieValues(start)
	case s.kindOfLabel(value) != plainName && lookOf(value) < random || isVariable(value) && slices.Contains(value, '_'): // a list of names
	case isFirst && byteAt(text, open-2) == '(' && isAlnum(byteAt(text, open-3)) && isVariable(name):
		s.offer(start, end, least(kind, setting))
	case isFirst || isHeader(name):
		s.offer(start, end, least(kind, mention))
	}
}

// logins take a user's name and then the password.
const logins text.WordList = " login authenticate setbasicauth httpbasicauth basicauth httpdigestauth userpassword plainauth " +
	"networkcredential usernamepasswordcredentials getconnection "

// called finds the secret among the arguments that open at text[at], by the function's
// name: setPassword("value"), login("user", "value").
func (s *scanner) called(at int) {
	text := s.text
	name := text[spanBack(text, at, func(c byte) bool { return isAlnum(c) || c == '_' }):at]
	if len(name) < len("login") || !isQuote(byteAt(text, at+1)) && !logins.Has(name) {
		return
	}
	if logins.Has(name) {
		arguments := text[at:span(text[:min(len(text), at+256)], at, func(c byte) bool { return c != ')' && inLine(c) })]
		if comma := bytes.LastIndex(arguments, []byte(", ")); comma >= 0 {
			start, end, _ := s.literal(at + comma + 2)
			s.offer(start, end, odd)
		}
	} else if kind := s.kindOf(name); kind != plainName && (is(name[:3], "set") || is(name[:4], "with") || byteAt(text, at-len(name)-1) == '.') {
		if start, end, _ := s.literal(at + 1); byteAt(text, end+1) == ')' {
			s.offer(start, end, least(kind, mention))
		}
	}
}

// element finds the text of the XML element whose tag ends at text[at], if its name is secret.
func (s *scanner) element(at int) {
	text := s.text
	open := spanBack(text, at, func(c byte) bool { return isNameByte(c) || c == ':' })
	if open == at && byteAt(text, at-1) == '"' { // <string name="api_key">
		open = spanBack(text, at-1, isNameByte)
		if kind := s.kindOf(text[open : at-1]); kind != plainName && endsWith(text[:open], ` name="`) {
			if end := span(text, at+1, func(c byte) bool { return c != '<' }); startsWith(text[end:], "</") {
				s.offer(at+1, end, max(odd, least(kind, setting)))
			}
		}
		return
	} else if byteAt(text, open-1) != '<' {
		return
	}
	if kind := s.kindOf(text[open:at]); kind != plainName {
		end := span(text, at+1, func(c byte) bool { return c != '<' })
		if startsWith(text[end:], "</") && bytes.HasPrefix(text[end+2:], text[open:at]) {
			s.offer(at+1, end, least(kind, setting))
		}
	}
}
