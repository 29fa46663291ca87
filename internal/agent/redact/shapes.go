package redact

import (
	"bytes"
	"sync"
)

// minToken is the length of the shortest token that is known by its shape.
const minToken = 20

// shape is the form of the keys that a service issues.
type shape struct {
	prefix string
	// size, if any, is the least length of the whole. A prefix that could begin other words has one.
	size int
	// signs may stand in the rest, besides letters, digits, "_" and "-".
	signs string
}

var shapes = [...]shape{
	{prefix: "sk-"}, {prefix: "pplx-"}, {prefix: "gsk_"}, {prefix: "xai-"}, {prefix: "hf_"}, {prefix: "api_org_"}, // models
	{prefix: "r8_", size: 40}, {prefix: "lsv2_"}, {prefix: "nvapi-"}, {prefix: "pcsk_"}, {prefix: "tvly-"},
	{prefix: "ghp_"}, {prefix: "gho_"}, {prefix: "ghu_"}, {prefix: "ghs_"}, {prefix: "ghr_"}, {prefix: "github_pat_"},
	{prefix: "glpat-", signs: "."}, {prefix: "glrt-", signs: "."}, {prefix: "glcbt-"}, {prefix: "gldt-"}, {prefix: "glffct-"}, // GitLab
	{prefix: "glft-"}, {prefix: "glimt-"}, {prefix: "glagent-"}, {prefix: "gloas-"}, {prefix: "glptt-"}, {prefix: "glsoat-"},
	{prefix: "GR1348941"},
	{prefix: "xoxa-"}, {prefix: "xoxb-"}, {prefix: "xoxe-"}, {prefix: "xoxe.", signs: "."}, {prefix: "xoxo-"}, {prefix: "xoxp-"}, // Slack
	{prefix: "xoxr-"}, {prefix: "xoxs-"}, {prefix: "xapp-"},
	{prefix: "AKIA"}, {prefix: "ASIA"}, {prefix: "ABIA"}, {prefix: "ACCA"}, {prefix: "A3T"}, {prefix: "ABSK", size: 113, signs: "+/="}, // AWS
	{prefix: "bedrock-api-key-", signs: "+/="},
	{prefix: "AIza"}, {prefix: "ya29.", signs: "."}, {prefix: "GOCSPX-"}, {prefix: "LTAI", size: 24}, // Google, Alibaba
	{prefix: "dop_v1_"}, {prefix: "doo_v1_"}, {prefix: "dor_v1_"}, {prefix: "HRKU-"}, {prefix: "tk-us-", size: 54}, // hosting
	{prefix: "fo1_", size: 47}, {prefix: "fm1a_", signs: "+/="}, {prefix: "fm1r_", signs: "+/="}, {prefix: "fm2_", size: 104, signs: "+/="},
	{prefix: "v1.0-", size: 176}, {prefix: "sha256~", size: 50}, {prefix: "nfp_", size: 40}, {prefix: "tskey-"},
	{prefix: "sb_secret_"}, {prefix: "sbp_", size: 44}, {prefix: "dapi", size: 36}, {prefix: "4b1d", size: 42}, // databases
	{prefix: "pscale_tkn_", signs: ".="}, {prefix: "pscale_oauth_", signs: ".="}, {prefix: "pscale_pw_", signs: ".="},
	{prefix: "npm_"}, {prefix: "pypi-"}, {prefix: "rubygems_"}, {prefix: "CLOJARS_"}, {prefix: "dckr_pat_"}, // registries
	{prefix: "AKCp", size: 73}, {prefix: "cmVmd", size: 64},
	{prefix: "sk_live_"}, {prefix: "sk_test_"}, {prefix: "sk_prod_"}, {prefix: "rk_live_"}, {prefix: "rk_test_"}, // payments
	{prefix: "rk_prod_"}, {prefix: "whsec_", signs: "+/="}, {prefix: "sq0atp-"}, {prefix: "sq0csp-"}, {prefix: "FLWSECK"},
	{prefix: "shpat_"}, {prefix: "shpca_"}, {prefix: "shppa_"}, {prefix: "shpss_"}, {prefix: "shippo_live_"}, {prefix: "shippo_test_"},
	{prefix: "duffel_live_", signs: "="}, {prefix: "duffel_test_", signs: "="}, {prefix: "EZAK", size: 58}, {prefix: "EZTK", size: 58},
	{prefix: "hvs."}, {prefix: "hvb."}, {prefix: "dp.pt."}, {prefix: "dp.st.", signs: "."}, {prefix: "AGE-SECRET-KEY-1"}, // vaults
	{prefix: "ops_eyJ", signs: "+/="}, {prefix: "A3-", size: 39},
	{prefix: "glc_", size: 36, signs: "+/="}, {prefix: "glsa_"}, {prefix: "eyJrIjoi", signs: "="}, {prefix: "dt0c01.", signs: "."}, // monitoring
	{prefix: "sntrys_", signs: "+/="}, {prefix: "sntryu_"}, {prefix: "NRAK-"},
	{prefix: "SG.", size: 40, signs: ".="}, {prefix: "xkeysib-"}, {prefix: "SK", size: 34}, {prefix: "EAAM", size: 104}, {prefix: "EAAC", size: 104}, // messages
	{prefix: "lin_api_"}, {prefix: "ntn_", size: 50}, {prefix: "PMAK-"}, {prefix: "pul-", size: 44}, {prefix: "pnu_", size: 40}, // tools
	{prefix: "rdme_"}, {prefix: "sgp_", size: 44}, {prefix: "ico-", size: 36}, {prefix: "p8e-", size: 36}, {prefix: "fio-u-", signs: "="},
	{prefix: "API-", size: 30}, {prefix: "ATATT3", signs: "="}, {prefix: "figd_"}, {prefix: "s-s4t2"}, {prefix: "sm_aat_"},
	{prefix: "sm_pat_"}, {prefix: "sm_sat_"}, {prefix: "pat.", size: 72, signs: "."}, {prefix: "sat.", size: 72, signs: "."},
	{prefix: "pat", size: 82, signs: "."},
	{prefix: "dsm_", size: 56},                                            // the collector's own
	{prefix: "eyJ", signs: "."}, {prefix: "ZXlKaGJHY2lPaU", signs: "+/="}, // a JSON Web Token, and one in base64
}

// shapesByStart has the shapes under the first byte of their prefix, in their order.
var shapesByStart = sync.OnceValue(func() *[128][]int {
	var index [128][]int
	for i := range shapes {
		first := shapes[i].prefix[0]
		index[first] = append(index[first], i)
	}
	return &index
})

// tokens finds the words that have the shape of a service's key.
func (s *scanner) tokens() {
	text := s.text
	for start := 0; start+minToken <= len(text); start++ {
		start = longRun(text, start, minToken, &keyBytes)
		end := span(text, start, inKey)
		for i := start; i+minToken <= end; i++ {
			if !startsWord(text, i) || !isAlnum(text[i]) {
				continue
			}
			n, read := tokenLength(text[i:min(end, i+overlap)], i == start || text[i-1] == '=' || i == start+1)
			if n > 0 {
				s.note(text[i : i+n])
				s.edits = append(s.edits, edit{start: i, end: i + n, isCertain: true})
			}
			i += max(n, read, 1) - 1
		}
		start = end
	}
}

// startsWord also holds after an escape such as \n or %20.
func startsWord(text []byte, i int) bool {
	return i == 0 || !isAlnum(text[i-1]) || i >= 2 && text[i-2] == '\\' || i >= 3 && text[i-3] == '%'
}

// tokenLength returns how much of a word is a token, and how much of it was read.
// A word that does not stand alone may be in the middle of base64.
func tokenLength(word []byte, standsAlone bool) (length, read int) {
	if n := infixed(word); n > 0 && standsAlone {
		return n, n
	}
	for _, i := range shapesByStart()[word[0]] {
		sh := &shapes[i]
		if word[1] != sh.prefix[1] || !startsWith(word, sh.prefix) || sh.size > 0 && !standsAlone {
			continue
		}
		end := span(word, len(sh.prefix), func(c byte) bool { return isAlnum(c) || c == '_' || c == '-' || oneOf(c, sh.signs) })
		token := bytes.TrimRight(word[:end], ".")
		if len(token) >= max(minToken, sh.size) && sh.fits(token, byteAt(word, end)) {
			return len(token), end
		}
		if end > 8*maxName {
			read = end
		}
	}
	return 0, read
}

// fits reports whether a word with the shape's prefix has the rest of a key.
func (sh *shape) fits(token []byte, next byte) bool {
	rest := token[len(sh.prefix):]
	switch sh.prefix {
	case "AKIA", "ASIA", "ABIA", "ACCA", "A3T":
		return len(token) == minToken && all(rest, func(c byte) bool { return isUpper(c) || isDigit(c) }) && !all(token, isHex) && next != '+'
	case "AIza":
		if len(token) > 48 || next == '+' {
			return false
		}
	case "eyJ":
		return bytes.Count(rest, []byte(".")) >= 2
	case "SK", "dapi":
		return len(token) <= sh.size+2 && all(rest[:32], isHex)
	case "dsm_":
		return len(rest) >= 52 && all(rest[:52], isAlnum)
	case "pat":
		return len(token) == sh.size && rest[14] == '.' && all(rest[15:], isHex)
	case "4b1d":
		return len(token) == sh.size && !all(rest, isHex) && !isBase64(next)
	case "cmVmd", "LTAI", "AKCp", "EZAK", "EZTK":
		if len(token) > sh.size+4 || isBase64(next) {
			return false
		}
	case "EAAM", "EAAC":
		if isBase64(next) {
			return false
		}
	}
	if isPlaceholder(rest) || isPlaceholder(token) {
		return false
	}
	// A name such as npm_config_user_agent_v2 has short words.
	longest := 0
	for i := 0; i < len(rest); i++ {
		end := span(rest, i, isAlnum)
		longest, i = max(longest, end-i), end
	}
	s := spell(rest)
	if longest < 16 {
		return s.isRandom() && (longest >= 12 || count(rest, isUpper) > 0 || len(rest) >= 36 && all(rest, func(c byte) bool { return isHex(c) || c == '-' }))
	}
	return s.digits > 0 || s.pieces == 1 || s.spoken*10 < s.letters*9
}

// infixed returns the length of the token that is known by a part after its start:
// MaxMind's key, Microsoft Entra's client secret, or Terraform Cloud's token.
func infixed(word []byte) int {
	if len(word) >= 40 && word[6] == '_' && startsWith(word[36:], "_mmk") {
		return 40
	} else if !startsWith(word[4:], "Q~") && !startsWith(word[14:], ".atlasv1.") {
		return 0
	}
	if n := span(word, 0, func(c byte) bool { return isNameByte(c) || c == '~' || c == '=' }); n >= 37 {
		return n
	}
	return 0
}
