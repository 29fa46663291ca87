package redact

import (
	"bytes"
	"slices"
)

// minToken is the length of the shortest token that is known by its shape.
const minToken = 20

// tokenPrefixes start the keys that well-known services issue.
var tokenPrefixes = [...]string{
	"sk-", "sk_live_", "sk_test_", "rk_live_", "rk_test_", "whsec_", // OpenAI, Anthropic, Stripe
	"ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_", "glpat-",
	"xoxa-", "xoxb-", "xoxp-", "xoxr-", "xoxs-", "xapp-", // Slack
	"AKIA", "ASIA", "AIza", "ya29.", "GOCSPX-", // AWS, Google
	"hf_", "npm_", "pypi-", "gsk_", "xai-", "lsv2_", "dop_v1_", "hvs.", "SG.", "AGE-SECRET-KEY-1",
	"eyJ", // a JSON Web Token
}

// tokens appends the words that have a known prefix and a random-looking rest.
func tokens(edits []edit, text []byte) []edit {
	for start := 0; start+minToken <= len(text); start++ {
		end := span(text, start, isNameByte)
		for i := start; i+minToken <= end; i++ {
			if !startsWord(text, i) {
				continue
			}
			if prefix := tokenPrefix(text[i:end]); prefix != "" {
				if n := tokenLength(text[i:min(end, i+overlap)], prefix); n > 0 {
					edits = append(edits, edit{i, i + n, Mark})
				}
				i = span(text, i, func(c byte) bool { return isNameByte(c) && c != '.' })
			}
		}
		start = end
	}
	return edits
}

// startsWord also holds after an escape such as \n or %20.
func startsWord(text []byte, i int) bool {
	return i == 0 || !isAlnum(text[i-1]) || i >= 2 && text[i-2] == '\\' || i >= 3 && text[i-3] == '%'
}

func tokenPrefix(word []byte) string {
	for _, prefix := range tokenPrefixes {
		if word[0] == prefix[0] && string(word[:len(prefix)]) == prefix {
			return prefix
		}
	}
	return ""
}

// tokenLength returns how much of a word with a known prefix is a token, or 0.
func tokenLength(word []byte, prefix string) int {
	part := func(start int) int { return span(word, start, func(c byte) bool { return c != '.' }) }
	end := part(len(prefix))
	switch prefix {
	case "AKIA", "ASIA":
		if span(word, 0, func(c byte) bool { return isUpper(c) || isDigit(c) }) == minToken {
			return minToken
		}
		return 0
	case "eyJ", "SG.", "ya29.", "glpat-":
		parts := 1
		for ; parts < 5 && end+1 < len(word); parts++ {
			end = part(end + 1)
		}
		if prefix == "eyJ" && parts < 3 {
			return 0
		}
	}
	// A name such as npm_config_user_agent_v2 has short words and no capital.
	if rest := word[len(prefix):end]; end < minToken || !slices.ContainsFunc(rest, isUpper) && !looksRandom(rest) {
		return 0
	}
	return end
}

// privateKeys appends what follows the first line of a PEM or PGP private key.
func privateKeys(edits []edit, text []byte) []edit {
	const dashes = "-----"
	for at := 0; ; {
		n := bytes.Index(text[at:], []byte("PRIVATE KEY"))
		if n < 0 {
			return edits
		}
		at += n + len("PRIVATE KEY")
		rest, isHeader := bytes.CutPrefix(bytes.TrimPrefix(text[at:], []byte(" BLOCK")), []byte(dashes))
		if !isHeader || !bytes.Contains(text[max(0, at-40):at], []byte("BEGIN ")) {
			continue
		}
		start := len(text) - len(rest)
		if n = bytes.Index(rest, []byte(dashes)); n < 0 || n > overlap || !bytes.HasPrefix(rest[n:], []byte(dashes+"END")) {
			// The key is cut short.
			n = span(rest, 0, func(c byte) bool { return isAlnum(c) || bytes.IndexByte([]byte("+/=\\\r\n"), c) >= 0 })
		}
		if at = start + n; n >= minToken {
			edits = append(edits, edit{start, at, Mark})
		}
	}
}
