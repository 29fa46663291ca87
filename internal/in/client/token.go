package client

import (
	"crypto/rand"
	"encoding/base32"
	"strings"
)

// A token is a prefix by which redaction knows it, and 256 random bits in base32. Of the four
// bits that its last letter has to spare, the lowest says that a policy bound its agent when
// it was made. So a machine knows that even before it has had an answer.
const (
	tokenPrefix = "dsm_"
	tokenLength = len(tokenPrefix) + 52
)

// NewToken returns a token for a collector to give out.
func NewToken(bound bool) string {
	var bits [33]byte
	_, _ = rand.Read(bits[:32]) // never fails
	if bound {
		bits[32] = 0x10
	}
	return (tokenPrefix + base32.StdEncoding.EncodeToString(bits[:]))[:tokenLength]
}

func saysBound(token string) bool {
	return len(token) == tokenLength && strings.HasPrefix(token, tokenPrefix) && strings.ContainsAny(token[tokenLength-1:], "BR")
}
