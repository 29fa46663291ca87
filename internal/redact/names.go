package redact

import "bytes"

// maxName is the length of the longest name that is looked at.
const maxName = 128

// A name is secret if it ends in one of these, however its words are joined.
var secretEndings = [...]string{
	"password", "passwords", "passwd", "passphrase", "secret", "secrets", "token", "credential", "credentials",
	"authorization", "cookie", "cookies", "apikey", "apikeys", "accesskey", "secretkey", "privatekey", "signingkey",
	"encryptionkey", "masterkey", "accountkey", "subscriptionkey", "licensekey", "secretkeybase", "secretstring",
	"secretvalue", "connectionstring", "sshkey", "authkey", "appkey", "clientkey", "clientkeydata", "servicerolekey",
}

// These count only as a last word of their own, or "bypass" would be one.
var secretWords = [...]string{"_auth", "_pass", "_pwd", "_jwt", "_bearer", "_otp", "_cvv", "_cvc", "_pat"}

// A last word that only says which copy of a value this is.
var qualifiers = [...]string{"_prod", "_production", "_staging", "_dev", "_test", "_live", "_old", "_new", "_b64", "_base64", "_confirmation"}

// A variable such as STRIPE_KEY holds a secret, unless it is one of these.
var harmlessKeys = [...]string{"_public_key", "_primary_key", "_foreign_key", "_sort_key", "_partition_key", "_cache_key"}

// These tokens mark a place in a listing or in a text, and open nothing.
var harmlessEndings = [...]string{
	"pagetoken", "nexttoken", "continuationtoken", "paginationtoken", "progresstoken", "synctoken", "cancellationtoken",
	"eostoken", "bostoken", "padtoken", "stoptoken", "firsttoken", "pertoken",
}

// isSecretName reports whether the value under a name is a secret.
func (r Redactor) isSecretName(name []byte) bool {
	var wordsBuffer, joinedBuffer [2 * maxName]byte
	words := appendWords(wordsBuffer[:0], name[max(0, len(name)-maxName):])
	for _, key := range r.keys {
		if endsWith(words, key) {
			return true
		}
	}
	// Alone, PWD is the shell's directory and PASS a test's verdict.
	if string(name) == "PWD" || string(name) == "PASS" {
		return false
	}
	if endsWithAny(words, qualifiers[:]) {
		words = words[:bytes.LastIndexByte(words, '_')]
	}
	if bytes.Contains(name, []byte("_KEY")) && endsWith(words, "_key") {
		return !endsWithAny(words, harmlessKeys[:])
	}
	joined := joinedBuffer[:0]
	for _, c := range words {
		if c != '_' {
			joined = append(joined, c)
		}
	}
	joined = bytes.TrimRight(joined, "0123456789")
	return endsWithAny(words, secretWords[:]) || endsWithAny(joined, secretEndings[:]) && !endsWithAny(joined, harmlessEndings[:])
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

func endsWith(text []byte, ending string) bool {
	return len(text) >= len(ending) && string(text[len(text)-len(ending):]) == ending
}

func endsWithAny(text []byte, endings []string) bool {
	for _, ending := range endings {
		if len(text) > 0 && text[len(text)-1] == ending[len(ending)-1] && endsWith(text, ending) {
			return true
		}
	}
	return false
}

func isUpper(c byte) bool { return 'A' <= c && c <= 'Z' }
func isDigit(c byte) bool { return '0' <= c && c <= '9' }
func isAlnum(c byte) bool { return 'a' <= c|0x20 && c|0x20 <= 'z' || isDigit(c) }
func isBlank(c byte) bool { return c == ' ' || c == '\t' }

// isNameByte reports whether c can be part of a name or of a prefixed token.
func isNameByte(c byte) bool { return isAlnum(c) || c == '_' || c == '-' || c == '.' }

func lower(c byte) byte {
	if isUpper(c) {
		return c | 0x20
	}
	return c
}
