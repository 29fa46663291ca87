package redact

import (
	"bytes"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/base/text"
)

// program says which short flags of a program take a secret. Long ones go by their names.
type program struct {
	names text.WordList
	// verb, if any, is the subcommand that has these flags.
	verb string
	// isVerbFirst means that no other word comes before the verb.
	isVerbFirst bool
	// The flags are between spaces. One of joined has its value attached, and one of
	// pairs takes a name, a separator and the secret.
	flags, joined, pairs, separator string
	// before holds the words whose next one is a secret.
	before text.WordList
	// isWrapper means that another program may follow among its words.
	isWrapper bool
}

var programs = [...]program{
	{names: " mysqladmin mariadb-admin ", joined: " -p ", before: " password "},
	{names: " mysql mysqldump mysqlimport mysqlcheck mysqlshow mysqlsh mariadb mariadb-dump 7z 7za rar unrar ", joined: " -p "},
	{names: " sshpass ", flags: " -p ", joined: " -p ", isWrapper: true},
	{names: " mongo mongosh mongodump mongorestore mongoexport mongoimport cqlsh cypher-shell twine xfreerdp rdesktop ", flags: " -p "},
	{names: " docker podman buildah nerdctl helm oras skopeo crane az oc cf ", verb: "login", flags: " -p "},
	{names: " redis-cli valkey-cli keydb-cli ", flags: " -a ", before: " auth "},
	{names: " sqlcmd bcp osql zip unzip mosquitto_pub mosquitto_sub ipmitool ", flags: " -P "}, //nolint:misspell // the MQTT broker's name
	{names: " ldapsearch ldapadd ldapmodify ldapdelete ldapwhoami ldappasswd ", flags: " -w "},
	{names: " ssh-keygen ", flags: " -N -P "},
	{names: " gh ", verb: "secret", isVerbFirst: true, flags: " -b --body "},
	{names: " az ", verb: "secret", flags: " --value "},
	{names: " aws ", verb: "put-parameter", flags: " --value "},
	{names: " kubectl oc ", verb: "secret", pairs: " --from-literal ", separator: "="},
	{names: " openssl ", flags: " -k -K ", pairs: " -pass -passin -passout -password ", separator: "pass:"},
	{names: " curl ", pairs: " -u -U --user --proxy-user ", separator: ":"},
	{names: " http xh ", pairs: " -a --auth ", separator: ":"},
	{names: " lftp ", pairs: " -u ", separator: ","},
	{names: " smbclient rpcclient ", pairs: " -U --user ", separator: "%"},
	{names: " htpasswd "},
	{names: " vault cargo ", before: " login unseal "},
	{names: " nmcli ", before: " password "},
	// These follow sshpass, and have a -p of their own.
	{names: " ssh scp sftp rsync ssh-copy-id ", isWrapper: true},
}

// command is what the words of a simple command have said so far.
type command struct {
	name    []byte
	program *program
	// awaitsVerb means that the program is known only with its subcommand.
	awaitsVerb bool
	words      int // after its name
}

// see takes the next word.
func (c *command) see(word []byte) {
	if len(word) < 2 || len(word) > 20 || !isLower(word[1]) {
		return
	}
	c.words++
	for i := range programs {
		switch p := &programs[i]; {
		case c.awaitsVerb && p.verb == string(word) && p.names.Has(c.name) && (c.words == 1 || !p.isVerbFirst):
			c.program, c.awaitsVerb = p, false
			return
		case p.names.Has(word) && (c.program == nil || c.program.isWrapper):
			if *c = (command{name: word, awaitsVerb: p.verb != ""}); p.verb == "" {
				c.program = p
			}
			return
		}
	}
}

// commandCursor follows the commands of a text.
type commandCursor struct {
	at int
	command
}

// commandAt returns the command that the word at text[at] is in.
func (s *scanner) commandAt(at int) *command {
	text, c := s.text, &s.commands
	for i := at - 1; i >= c.at; i-- {
		ends := oneOf(text[i], ";|&") && isSpace(byteAt(text, i+1)) || text[i] == '\n' && !oneOf(byteAt(text, i-1), `\,`)
		if ends || at-i > 2048 {
			*c = commandCursor{at: i + 1}
		}
	}
	for c.at < at {
		end := span(text[:at], c.at, isNameByte)
		if !oneOf(byteAt(text, end), ":/=") {
			c.see(bytes.TrimSuffix(text[c.at:end], []byte(".exe")))
		}
		c.at = end + 1
	}
	return &c.command
}

// flagRule says what of a flag's argument is secret.
type flagRule struct {
	atLeast look
	// separator, if any, comes before the secret.
	separator string
}

func (f flagRule) takesSecret() bool { return f.atLeast > blank }

// secretIn returns where the secret starts in an argument, or -1.
func (f flagRule) secretIn(argument []byte) int {
	if at := bytes.Index(argument, []byte(f.separator)); at >= 0 && len(argument) > 0 && argument[0] != '-' && !startsWith(argument, "id=") {
		return at + len(f.separator)
	}
	return -1
}

func hasFlag(flags string, flag []byte) bool {
	return flags != "" && strings.Contains(flags, " "+string(flag)+" ")
}

func (r Redactor) flagRule(c *command, flag []byte) flagRule {
	if p := c.program; p != nil {
		// The last of several letters takes the argument, as in curl -su.
		if len(flag) > 2 && len(flag) < 7 && flag[1] != '-' && p.names == " curl " {
			flag = []byte{'-', flag[len(flag)-1]}
		}
		if hasFlag(p.flags, flag) {
			return flagRule{atLeast: common}
		} else if hasFlag(p.pairs, flag) {
			return flagRule{word, p.separator}
		}
	}
	switch kind := r.kindOf(flag); {
	case kind == plainName || startsWith(flag, "--no-") || startsWith(flag, "--ask-") || startsWith(flag, "--with-") || startsWith(flag, "--show-"):
		return flagRule{}
	default:
		return flagRule{atLeast: leastAfterFlag(kind, flag)}
	}
}

func leastAfterFlag(kind nameKind, flag []byte) look {
	if string(flag) == "--secret" { // it often takes a secret's name
		return word
	}
	return least(kind, argument)
}

// joinedAt returns the length of the flag that a secret is attached to in a word, or 0.
func (c *command) joinedAt(word []byte) int {
	if c.program != nil && len(word) > 2 && hasFlag(c.program.joined, word[:2]) {
		return 2
	}
	return 0
}

// afterFlags are what follows a flag in prose about it.
const afterFlags text.WordList = " a an the is are was to or and if in on for with when must can will flag flags option options argument instead "

// flagged finds the argument of the flag at text[at], if it is a secret.
func (s *scanner) flagged(at int) {
	text := s.text
	end := span(text, at, isNameByte)
	if !isLetter(byteAt(text, at+1)) && !isLetter(byteAt(text, at+2)) || !oneOf(byteAt(text, at-1), " \t\n\"'") {
		return
	}
	c := s.commandAt(at)
	if n := c.joinedAt(text[at:min(len(text), at+3)]); n > 0 && !isSpace(text[at+n]) && (!isQuote(text[at+n]) || text[at+n] != byteAt(text, at-1)) {
		start, end := s.argumentAt(at + n)
		s.offer(start, end, common)
		return
	}
	next := span(text, end, isBlank)
	switch flag := text[at:end]; {
	case string(c.name) == "htpasswd" && flag[min(1, len(flag)-1)] != '-' && slices.Contains(flag, 'b'):
		s.lastArgument(end)
	case string(c.name) == "curl" && (string(flag) == "-b" || string(flag) == "--cookie"):
		if start, _ := s.argumentAt(next); s.cookieValues(start) {
			return
		}
	}
	if byteAt(text, end) == '=' && c.program != nil {
		next++
	}
	if startsWith(text[next:], "\\\n") {
		next = span(text, next+1, isSpace)
	}
	// Before a sign, it is a name in a line that a diff removes.
	if rule := s.flagRule(c, text[at:end]); next > end && rule.takesSecret() && !oneOf(byteAt(text, next), "=:") {
		start, stop := s.argumentAt(next)
		// In a usage line, the flag's own name stands for its argument, and --secret may take a name.
		value := text[start:stop]
		namesSecret := string(text[at:end]) == "--secret" && s.kindOf(value) != plainName && lookOf(value) <= word
		if !afterFlags.Has(value) && !namesSecret && (!isVariable(value) || !repeatsName(value, text[at:end])) {
			s.offerArgument(rule, start, stop)
		}
	}
}

func (s *scanner) offerArgument(rule flagRule, start, end int) {
	n := rule.secretIn(s.text[start:end])
	switch {
	case n < 0:
		s.passOver(start, end)
	case start+n == end && n > 1: // curl -u key:
		s.offer(start, end-1, random)
	default:
		s.offer(start+n, end, rule.atLeast)
	}
}

// verbs are the words that some program takes a secret after.
const verbs text.WordList = " login unseal auth password "

// positional finds the secret at text[at] that a program takes after a verb.
func (s *scanner) positional(verb []byte, at int) bool {
	if len(verb) < len("auth") || !verbs.Has(verb) {
		return false
	}
	if p := s.commandAt(at - 1).program; p == nil || !p.before.Has(verb) {
		return false
	}
	start, end := s.argumentAt(at)
	return !afterFlags.Has(s.text[start:end]) && s.offer(start, end, word)
}

// lastArgument finds the secret that ends the command around text[at].
func (s *scanner) lastArgument(at int) {
	text := s.text
	end := span(text[:min(len(text), at+2*maxName)], at, func(c byte) bool { return inLine(c) && !oneOf(c, ";|&<>") })
	end = spanBack(text, end, isBlank)
	if start := spanBack(text, end, func(c byte) bool { return c > ' ' }); start > at {
		start, end = s.argumentAt(start)
		s.offer(start, end, word)
	}
}

// readers are what a command holds that reads a secret from its input.
var readers = [...]string{"--password-stdin", "--with-token", "sudo -S", "chpasswd", "passwd --stdin", "secret set ", "secret put ", "secret create ", "--passphrase-fd 0"}

// piped finds the word before the | at text[at], if it is echoed to a program that reads a secret.
func (s *scanner) piped(at int) {
	text := s.text
	if text[at] != '|' || text[at+1] == '|' {
		return
	}
	end := spanBack(text, at, isBlank)
	start := spanBack(text, end, func(c byte) bool { return c > ' ' })
	if before := text[max(0, start-16):start]; !contains(before, "echo ") && !contains(before, "printf ") {
		return
	}
	reader := text[at+1 : span(text[:min(len(text), at+256)], at+1, func(c byte) bool { return !oneOf(c, "\n;|&") })]
	if !slices.ContainsFunc(readers[:], func(sign string) bool { return contains(reader, sign) }) {
		return
	}
	if end-start > 2 && isQuote(text[start]) && text[end-1] == text[start] {
		start, end = start+1, end-1
	}
	if contains(reader, "chpasswd") {
		start += bytes.IndexByte(text[start:end], ':') + 1
	}
	if !bytes.ContainsAny(text[start:end], "\"'`") {
		s.offer(start, end, word)
	}
}
