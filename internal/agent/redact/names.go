package redact

import (
	"bytes"

	"github.com/dsmlog/dsm/internal/base/text"
)

// maxName is the length of the longest name that is looked at.
const maxName = 128

// nameKind is what a name says of its value.
type nameKind int

const (
	plainName    nameKind = iota
	vagueName             // a token may be a parser's, and "auth" a topic
	keyName               // the value is one that a machine made
	passwordName          // the value may be any word
	chosenName            // the user has asked for its values to go
)

// A name has the kind of its first ending here, however its words are joined.
var endings = [...]struct {
	text string
	kind nameKind
}{
	// These mark a place in a listing or in a text, and open nothing.
	{"pagetoken", plainName}, {"nexttoken", plainName}, {"continuationtoken", plainName}, {"paginationtoken", plainName},
	{"progresstoken", plainName}, {"synctoken", plainName}, {"cancellationtoken", plainName}, {"eostoken", plainName},
	{"bostoken", plainName}, {"padtoken", plainName}, {"stoptoken", plainName}, {"firsttoken", plainName},
	{"pertoken", plainName}, {"publickeytoken", plainName}, {"magiccookie", plainName},

	{"password", passwordName}, {"passwd", passwordName}, {"passphrase", passwordName}, {"storepass", passwordName},
	{"keypass", passwordName}, {"requirepass", passwordName}, {"sshpass", passwordName}, {"masterauth", passwordName},

	{"secret", keyName}, {"apikey", keyName}, {"accesskey", keyName}, {"secretkey", keyName}, {"privatekey", keyName},
	{"signingkey", keyName}, {"encryptionkey", keyName}, {"masterkey", keyName}, {"accountkey", keyName},
	{"subscriptionkey", keyName}, {"licensekey", keyName}, {"secretkeybase", keyName}, {"secretstring", keyName},
	{"secretvalue", keyName}, {"sshkey", keyName}, {"authkey", keyName}, {"appkey", keyName}, {"clientkey", keyName},
	{"clientkeydata", keyName}, {"servicerolekey", keyName}, {"presharedkey", keyName}, {"accesstoken", keyName},
	{"authtoken", keyName}, {"apitoken", keyName}, {"refreshtoken", keyName}, {"bearertoken", keyName},
	{"sessiontoken", keyName}, {"securitytoken", keyName}, {"secrettoken", keyName}, {"privatetoken", keyName},
	{"bottoken", keyName}, {"authorization", keyName},

	{"token", vagueName}, {"passwords", vagueName}, {"secrets", vagueName}, {"apikeys", vagueName},
	{"credential", vagueName}, {"credentials", vagueName}, {"cookie", vagueName}, {"cookies", vagueName},
	{"connectionstring", vagueName}, {"gitlabsession", vagueName},
}

const (
	// These count only as a last word of their own, or "bypass" would be one.
	passwordWords text.WordList = " pass pwd pw psk "
	vagueWords    text.WordList = " auth jwt bearer creds "
	codeWords     text.WordList = " otp cvv cvc "
	// qualifiers are last words that only say which copy of a value this is.
	qualifiers text.WordList = " prod production staging dev test live old new b64 base64 confirmation "
	// A variable such as STRIPE_KEY holds a secret, unless one of these comes before KEY.
	harmlessKeys text.WordList = " public pub publishable primary foreign sort partition cache idempotency "
	// questions begin the names of what is true or false, as in hasPassword.
	questions text.WordList = " is has no "
)

// kindOf returns what a name says of its value.
func (r Redactor) kindOf(name []byte) nameKind {
	if len(name) < 2 && len(r.keys) == 0 {
		return plainName
	}
	var wordsBuffer, joinedBuffer [2 * maxName]byte
	name = name[max(0, len(name)-maxName):]
	words := appendWords(wordsBuffer[:0], name)
	for _, key := range r.keys {
		if endsWith(words, key) {
			return chosenName
		}
	}
	rest, last := cutLastWord(words)
	if len(rest) > 0 && (qualifiers.Has(last) || all(last, isDigit) && !contains(name, "-")) {
		words = rest
		rest, last = cutLastWord(words)
	}
	joined := joinedBuffer[:0]
	for _, c := range words {
		if c != '_' {
			joined = append(joined, c)
		}
	}
	kind := kindOfEnding(joined[:spanBack(joined, len(joined), isDigit)])
	switch _, previous := cutLastWord(rest); {
	case kind != plainName:
		if questions.Has(previous) {
			return plainName
		}
	case len(last) > 6:
	case string(last) == "key":
		if contains(name, "_KEY") && !harmlessKeys.Has(previous) {
			return vagueName
		}
	case passwordWords.Has(last):
		// Alone, PWD is the shell's directory and PASS a test's verdict.
		if string(name) == "PWD" || string(name) == "PASS" || string(last) == "pass" && roundWords.Has(previous) {
			return plainName
		} else if isVariable(name) || accountWords.Has(previous) || string(words) == "_pwd" || string(words) == "_psk" {
			return passwordName
		}
		return vagueName
	case codeWords.Has(last):
		return keyName
	case vagueWords.Has(last), string(last) == "pat" && accountWords.Has(previous):
		return vagueName
	}
	return kind
}

// accountWords tell a password from a compiler's pass, and an access token from a pattern.
const accountWords text.WordList = " db admin user root smtp mail ssh ftp become mysql redis github gitlab gh git azure devops ado docker hub ext "

// roundWords come before a pass that is one of several over the same thing.
const roundWords text.WordList = " first second third last final next single multi render "

func kindOfEnding(joined []byte) nameKind {
	if len(joined) < len("token") {
		return plainName
	}
	last := joined[len(joined)-1]
	for i := range endings {
		if e := &endings[i]; e.text[len(e.text)-1] == last && endsWith(joined, e.text) {
			return e.kind
		}
	}
	return plainName
}

func cutLastWord(words []byte) (rest, last []byte) {
	at := bytes.LastIndexByte(words, '_')
	return words[:max(at, 0)], words[at+1:]
}

// appendWords appends a name's words in lower case, each after an underscore:
// "X-Api-Key" and "xApiKey" both give "_x_api_key".
func appendWords(dst, name []byte) []byte {
	var previous byte
	for _, c := range name {
		if isAlnum(c) || c >= 0x80 {
			if !isAlnum(previous) && previous < 0x80 || isUpper(c) && !isUpper(previous) {
				dst = append(dst, '_')
			}
			dst = append(dst, lower(c))
		}
		previous = c
	}
	return dst
}

// kindOfLabel is kindOf for a string that may as well be a sentence.
func (r Redactor) kindOfLabel(text []byte) nameKind {
	if len(text) > maxName || !all(text, func(c byte) bool { return isNameByte(c) || c == '/' }) {
		return plainName
	}
	return r.kindOf(text)
}

// isVariable reports whether a name is spelled as those of the environment are.
func isVariable(name []byte) bool {
	return len(name) > 0 && !isDigit(name[0]) && all(name, func(c byte) bool { return isUpper(c) || isDigit(c) || c == '_' })
}

// isLabelName reports whether what stands under a name is the name of a value beside it.
func isLabelName(name []byte) bool {
	return is(name, "name") || is(name, "key") || is(name, "header") || is(name, "parameterkey")
}

func isCookieHeader(name []byte) bool { return is(name, "cookie") || is(name, "set-cookie") }

func isHeader(name []byte) bool {
	return isCookieHeader(name) || is(name, "authorization") || is(name, "proxy-authorization") || len(name) > 2 && is(name[:2], "x-")
}

// descriptive members say what a secret is, whose or where, and are not the secret.
const descriptive text.WordList = " type kind name id title description format pattern $ref required version resolved " +
	"integrity license url uri host port path file user username login email method scheme provider region scope scopes " +
	"domain expires expiry engines funding dependencies requires client_id clientid project_id "
