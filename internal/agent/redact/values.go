package redact

import (
	"bytes"
	"strings"

	"github.com/dsmlog/dsm/internal/base/text"
)

// look is how much a value, taken alone, looks like a secret.
type look int

const (
	blank  look = iota // nothing, or it says where the secret comes from: "", null, $TOKEN, <key>, %s
	plain              // a version or a path
	common             // what programs and prose are full of: a URL, a small number, a sentence, "my-token"
	word               // letters that could be a name: swordfish, getUser
	odd                // no word, though a person may have made it up: hunter2, LETMEIN
	long               // odd, with eight characters or more, and not only capitals
	random             // a machine made it up
	never              // what no value has
)

// form is how a value stands under its name.
type form int

const (
	argument form = iota // data for certain: a member of a call, a flag, an environment variable
	setting              // a line of a configuration file or a log, or a literal of source code
	mention              // a word of prose, or a bare one in code
)

// least returns the look from which a value is taken for a secret.
func least(kind nameKind, f form) look {
	return [...][3]look{
		plainName:    {never, never, never},
		vagueName:    {argument: word, setting: long, mention: random},
		keyName:      {argument: common, setting: odd, mention: odd},
		passwordName: {argument: common, setting: word, mention: odd},
		chosenName:   {plain, plain, plain},
	}[kind][f]
}

const (
	// keywords are values of programming languages, or their types.
	keywords text.WordList = " true false null nil none undefined str string bytes int bool boolean number any object unknown void "
	// schemes come before the credentials in an Authorization header.
	schemes text.WordList = " bearer basic token digest negotiate ntlm apikey api-key key bot ssws splunk "
	// masks are what other programs put between stars where a secret was.
	masks text.WordList = " redacted hidden masked removed filtered "
	// extensions end the names of files.
	extensions text.WordList = " txt log json yaml yml toml ini conf cfg env pem key crt csv md html xml js ts py go rs rb sh c h java php sql db "
	// ordinary words are common in programs and in prose about secrets.
	ordinary text.WordList = " the an and or not no yes on off is are was be to of for in if it as at by with from this that must can " +
		"should will your my our some other new old here use used set get enter read write none empty missing invalid valid wrong " +
		"bad good required optional failed denied error expired unset hidden masked redacted secret secrets password passwords " +
		"passwd pass pwd pw passphrase token tokens key keys api apikey access auth authorization authentication bearer basic " +
		"cookie credentials credential private public client server session refresh user username name id value text data file " +
		"path host login admin root guest anonymous example sample dummy fake mock test testing placeholder default changeme " +
		"change me todo foo bar baz spam eggs ham hello world include omit same origin inherit always never auto enabled disabled " +
		"env environment variable config header prompt input current confirm reset forgot incorrect " +
		"does exist word thing blah different " +
		"db python postgres postgresql mysql redis database localhost production development staging local application something "
)

// lookOf judges a value.
func lookOf(value []byte) look {
	switch value = withoutScheme(value); {
	case isPlaceholder(value), isTemplate(value), isRegexp(value):
		return blank
	case isURL(value), isPattern(value):
		return common
	case isVersion(value), isLocation(value):
		return plain
	case all(value, isDigit):
		if len(value) < 6 {
			return common
		}
		return odd
	}
	s := spell(value)
	switch {
	case s.letters == 0 && len(value) < 6:
		return common
	case s.spaces > 0:
		if s.ordinary > 0 || oneOf(value[len(value)-1], ":?. ") || value[0] == ' ' || s.signs > 2 {
			return common
		}
		return word
	case contains(value, `\x`): // bytes, as often a file's signature as a key
		return odd
	case s.isRandom():
		return random
	case s.digits == 0 && s.signs == 0 && s.ordinary == s.pieces:
		return common
	case len(value) < 6:
		return word
	case len(value) < 8 && s.digits+s.signs > 0, all(value, isUpper) && !s.isJumbled():
		return odd
	case s.digits == 0 && s.signs == 0 && !s.isJumbled():
		return word
	}
	return long
}

func withoutScheme(value []byte) []byte {
	if space := bytes.IndexByte(value[:min(len(value), 12)], ' '); space > 0 && schemes.Has(value[:space]) && !contains(value[space+1:], " ") {
		return value[space+1:]
	}
	return value
}

// spelling counts what a value is made of. A piece is a number or a word, also one of camelCase.
type spelling struct {
	letters, digits, spaces int
	signs                   int // other than those that join words
	pieces, ordinary        int
	spoken                  int // letters in pieces that can be pronounced
}

func spell(value []byte) (s spelling) {
	isSmall := func(c byte) bool { return isLower(c) || c >= 0x80 }
	for i := 0; i < len(value); {
		c, end := value[i], i+1
		switch {
		case isDigit(c):
			end = span(value, i, isDigit)
			s.digits, s.pieces = s.digits+end-i, s.pieces+1
		case isUpper(c) || isSmall(c):
			if end = span(value, i, isUpper); end-i <= 1 {
				end = span(value, end, isSmall)
			} else if isSmall(byteAt(value, end)) {
				end-- // the last capital starts the next word
			}
			piece := value[i:end]
			s.letters, s.pieces = s.letters+len(piece), s.pieces+1
			if s.pieces <= 8 && isOrdinary(piece) {
				s.ordinary, s.spoken = s.ordinary+1, s.spoken+len(piece)
			} else if isSpoken(piece) {
				s.spoken += len(piece)
			}
		case isSpace(c):
			s.spaces++
		case !oneOf(c, "_-.:/"):
			s.signs++
		}
		i = end
	}
	return s
}

// isOrdinary reports whether a word is an ordinary one, or two or three of them in one.
func isOrdinary(piece []byte) bool {
	if len(piece) < 2 || len(piece) > 20 {
		return false
	} else if ordinary.Has(piece) {
		return true
	}
	for n := 2; n <= len(piece)-3; n++ {
		if ordinary.Has(piece[:n]) && isOrdinary(piece[n:]) {
			return true
		}
	}
	return false
}

// isPattern knows a regular expression, and a character that is written by its number.
func isPattern(value []byte) bool {
	if !bytes.ContainsAny(value, `[(\*`) {
		return false
	}
	for _, sign := range [...]string{"(?:", "(?P", "[a-z", "[A-Z", "[0-9", "a-zA-Z", `\U000`} {
		if contains(value, sign) {
			return true
		}
	}
	return endsWith(value, ".*") || startsWith(value, `\u`)
}

func isSpoken(piece []byte) bool {
	consonants := 0
	for _, c := range piece {
		if consonants++; c >= 0x80 || oneOf(lower(c), "aeiouy") {
			consonants = 0
		} else if consonants > 4 {
			return false
		}
	}
	return len(piece) >= 3 && consonants < len(piece)
}

func (s spelling) isRandom() bool {
	n := s.letters + s.digits
	return n >= 12 && s.pieces >= 4 && s.spoken*100 < n*65 && (s.digits > 0 || s.isJumbled()) || n >= 16 && s.spoken*2 < n
}

// isJumbled tells letters drawn at random from words that are joined into a name.
func (s spelling) isJumbled() bool { return s.letters >= 8 && s.spoken*2 < s.letters }

// isPlaceholder reports whether a value stands in for a secret.
func isPlaceholder(value []byte) bool {
	if len(value) == 0 || keywords.Has(value) || startsWith(value, Mark[:len(Mark)-1]) {
		return true
	}
	first, last := value[0], value[len(value)-1]
	inside := value[1:max(1, len(value)-1)]
	isWords := func(text []byte) bool {
		return all(text, func(c byte) bool { return isNameByte(c) || oneOf(c, " :![]()'\"") }) && !spell(text).isRandom()
	}
	switch {
	case first == '$' && len(value) > 1:
		name := value[1:]
		return oneOf(name[0], "({") || isVariable(name) || is(name[:min(len(name), 4)], "env:") || len(name) == 1 ||
			all(name, inIdentifier) && count(name, isDigit) == 0 && !spell(name).isJumbled()
	case len(value) > len("your_") && is(value[:4], "your") && oneOf(value[4], "_-"): // YOUR_API_KEY
		return isWords(value) && count(value, isDigit) <= 1
	case first == last && oneOf(first, "*_") && masks.Has(bytes.Trim(value, "*_")):
		return true
	case startsWith(value, "{{"), startsWith(value, "<%"), startsWith(value, "#{") && last == '}':
		return true
	case first == '<' && last == '>', first == '{' && last == '}', first == '[' && last == ']', first == '%' && last == '%':
		return isWords(inside)
	case first == '%':
		return len(value) <= 4 && isLetter(last) || startsWith(value, "%(") || startsWith(value, "%s")
	}
	// A mask, perhaps after the prefix of a key, as in sk-... or ghp_xxxx.
	masked := spanBack(value, len(value), func(c byte) bool { return oneOf(c, "*xX.#\xe2\x80\xa6\xa2") })
	return len(value)-masked >= 3 && (masked == 0 || masked <= 12 && oneOf(value[masked-1], "_-"))
}

// isTemplate reports whether a value is words with places that a program fills in.
func isTemplate(value []byte) bool {
	if len(value) > 2*maxName || !bytes.ContainsAny(value, "{<[") {
		return false
	}
	var rest []byte
	places := 0
	for i := 0; i < len(value); i++ {
		if kind := strings.IndexByte("{<[", value[i]); kind >= 0 {
			end := span(value, i+1, func(c byte) bool { return isLetter(c) || oneOf(c, "_.!") })
			if byteAt(value, end) == "}>]"[kind] && end-i > 2 && !spell(value[i:end]).isJumbled() {
				i, places = end, places+1
				continue
			}
		}
		rest = append(rest, value[i])
	}
	s := spell(rest)
	return places > 0 && s.digits < 3 && !s.isJumbled()
}

// isVersion knows 1.2.3, ^4.0, >=2.1 <3 and workspace:*.
func isVersion(value []byte) bool {
	start := span(value, 0, func(c byte) bool { return oneOf(c, "^~<>=v ") })
	end := span(value, start, isDigit)
	switch {
	case string(value) == "*", string(value) == "latest", startsWith(value, "workspace:"), startsWith(value, "npm:"):
		return true
	case end == start || end-start > 4 || len(value) > 40:
		return false
	}
	rest := value[span(value, end, func(c byte) bool { return isDigit(c) || oneOf(c, ".x*^~<>=| ") }):]
	return len(rest) == 0 && (start > 0 || end < len(value)) || len(rest) > 0 && byteAt(value, end) == '.' && isDigit(byteAt(value, end+1)) && oneOf(rest[0], "-+")
}

func isURL(value []byte) bool {
	scheme := span(value, 0, func(c byte) bool { return isLower(c) || c == '+' })
	return scheme > 1 && startsWith(value[scheme:], "://")
}

// isLocation knows a path, a file's name and a URL, whose own secrets other rules find.
func isLocation(value []byte) bool {
	if len(value) == 0 || !all(value, func(c byte) bool { return isNameByte(c) || oneOf(c, `/\~:*`) }) || isURL(value) {
		return isURL(value)
	}
	if dot := bytes.LastIndexByte(value, '.'); dot >= 0 && len(value)-dot > 2 && extensions.Has(value[dot+1:]) {
		return true
	}
	switch {
	case startsWith(value, "./"), startsWith(value, "../"), startsWith(value, "~/"), startsWith(value[1:], `:\`):
		return true
	case value[0] == '/': // as one key in 64 does, if it is base64
		first := value[1:span(value, 1, func(c byte) bool { return c != '/' })]
		return all(first, isLower) && len(first) < len(value)-1 && len(first) > 2 || !spell(value).isRandom()
	}
	return false
}
