package shell

import (
	"slices"
	"strconv"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// What stands in a word for text that is known only when it runs. Both are for private
// use in Unicode, so they pass through the parser when a word is read as a script.
const (
	Hole   = "\uE000"
	Number = "\uE001"
)

// Word is an argument once its quotes are gone.
type Word struct {
	Text string
	// Many means that it may become any number of words, each of which fits Text.
	Many bool
	// Loose means that the shell splits it, so that it may also become any words at all.
	Loose bool
}

// Known reports whether the word is certain.
func (w Word) Known() bool { return !w.Many && !strings.Contains(w.Text, Hole) }

var anyWords = Word{Text: Hole, Many: true, Loose: true}

// maxBraces bounds the words that one with braces becomes.
const maxBraces = 256

// words expands a word as far as that needs nothing but its text.
func (r *reader) words(word *syntax.Word) (words []Word) {
	split := syntax.Word{Parts: slices.Clone(word.Parts)} // the tree is still being walked
	braces := 0
	for _, part := range word.Parts {
		if plain, isPlain := part.(*syntax.Lit); isPlain {
			braces += strings.Count(plain.Value, "{")
		}
	}
	if braces > maxBraces {
		return []Word{anyWords}
	} else if braces == 0 || !syntax.SplitBraces(&split) {
		return []Word{r.word(word.Parts)}
	}
	choices := alternatives(split.Parts)
	if choices == nil {
		return []Word{anyWords}
	}
	for _, parts := range choices {
		w := r.word(parts)
		if !r.spend(len(parts) + len(w.Text)) {
			break
		}
		// The shell drops an alternative with nothing in it, so {,rm} runs rm.
		if w.Text != "" || slices.ContainsFunc(parts, isQuoted) {
			words = append(words, w)
		}
	}
	return words
}

func isQuoted(part syntax.WordPart) bool {
	_, plain := part.(*syntax.Lit)
	return !plain
}

// alternatives multiplies braces out. It returns nil for too many.
func alternatives(parts []syntax.WordPart) [][]syntax.WordPart {
	all := [][]syntax.WordPart{nil}
	for _, part := range parts {
		brace, isBrace := part.(*syntax.BraceExp)
		if !isBrace || brace.Sequence {
			for i := range all {
				all[i] = append(all[i], part)
			}
			continue
		}
		var next [][]syntax.WordPart
		var tails [][]syntax.WordPart
		for _, element := range brace.Elems {
			inner := alternatives(element.Parts)
			if tails = append(tails, inner...); inner == nil || len(all)*len(tails) > maxBraces {
				return nil
			}
		}
		for _, head := range all {
			for _, tail := range tails {
				next = append(next, slices.Concat(head, tail))
			}
		}
		all = next
	}
	return all
}

// spelling is a word being put together.
type spelling struct {
	Word
	text []byte
	// bracket is one past where an unquoted [ is in text, or 0.
	bracket int
}

func (r *reader) word(parts []syntax.WordPart) Word {
	var s spelling
	r.spell(&s, parts, "")
	if s.Text = string(s.text); r.rehomed && strings.HasPrefix(s.Text, "~") {
		s.Text = Hole + strings.TrimPrefix(s.Text, "~")
	}
	return s.Word
}

// The characters that a backslash escapes.
const (
	inQuotes   = "$`\"\\"
	inDocument = "$`\\"
)

// spell adds parts to a word. escapes is "" outside quotes.
func (r *reader) spell(s *spelling, parts []syntax.WordPart, escapes string) {
	for _, part := range parts {
		switch part := part.(type) {
		case *syntax.Lit:
			s.literal(part.Value, escapes)
		case *syntax.SglQuoted:
			if part.Dollar {
				s.add(unescapeC(part.Value))
			} else {
				s.add(part.Value)
			}
		case *syntax.DblQuoted:
			r.spell(s, part.Parts, inQuotes)
		case *syntax.ArithmExp:
			s.add(Number)
		case *syntax.ProcSubst:
			s.add("/dev/fd/" + Number)
		case *syntax.BraceExp: // a sequence
			if _, err := strconv.Atoi(part.Elems[0].Lit()); err == nil {
				s.add(Number)
			} else {
				s.glob()
			}
		case *syntax.ExtGlob:
			s.glob()
		case *syntax.ParamExp:
			r.parameter(s, part, escapes == "")
		default:
			s.unknown(escapes == "")
		}
	}
}

func (r *reader) parameter(s *spelling, p *syntax.ParamExp, splits bool) {
	var name string
	if p.Param != nil {
		name = p.Param.Value
	}
	plain := p.Short || int(p.End().Offset()-p.Pos().Offset()) == len("${}")+len(name)
	switch {
	case p.Length || plain && len(name) == 1 && strings.Contains("$?#!", name):
		s.add(Number)
	case plain && name == "HOME" && len(s.text) == 0 && !r.rehomed:
		s.add("~")
	default:
		s.unknown(splits || name == "@" || p.Index != nil || p.Excl)
	}
}

func (s *spelling) add(text string) { s.text = append(s.text, text...) }

func (s *spelling) glob() {
	s.add(Hole)
	s.Many = true
}

func (s *spelling) unknown(splits bool) {
	s.add(Hole)
	s.Many, s.Loose = s.Many || splits, s.Loose || splits
}

func (s *spelling) literal(text, escapes string) {
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\' && i+1 < len(text) && text[i+1] == '\n':
			i++
		case c == '\\' && i+1 < len(text) && (escapes == "" || strings.IndexByte(escapes, text[i+1]) >= 0):
			i++
			s.text = append(s.text, text[i])
		case escapes == "" && (c == '*' || c == '?'):
			s.glob()
		case escapes == "" && c == ']' && s.bracket > 0:
			s.text = s.text[:s.bracket-1] // a later ] may be the one that closes it, so the mark stays
			s.glob()
		case escapes == "" && c == '[' && s.bracket == 0:
			s.bracket = len(s.text) + 1
			fallthrough
		default:
			s.text = append(s.text, c)
		}
	}
}

// unescapeC reads the inside of $'…'.
func unescapeC(text string) string {
	var plain []byte
	for text != "" {
		before, rest, found := strings.Cut(text, `\`)
		if plain = append(plain, before...); !found || rest == "" {
			break
		}
		text = rest[1:]
		number := func(from, most, base int) uint64 {
			end := from
			for end < min(len(rest), from+most) && strings.IndexByte("0123456789abcdef"[:base], rest[end]|0x20) >= 0 {
				end++
			}
			n, _ := strconv.ParseUint(rest[from:end], base, 32) // with no digits it is 0
			text = rest[end:]
			return n
		}
		size := len(plain)
		switch c, named := rest[0], strings.IndexByte(`abeEfnrtv\'"?`, rest[0]); {
		case named >= 0:
			plain = append(plain, "\a\b\x1b\x1b\f\n\r\t\v\\'\"?"[named])
		case '0' <= c && c <= '7':
			plain = append(plain, byte(number(0, 3, 8)))
		case c == 'x':
			plain = append(plain, byte(number(1, 2, 16)))
		case c == 'u':
			plain = append(plain, string(rune(number(1, 4, 16)))...)
		case c == 'U':
			plain = append(plain, string(rune(number(1, 8, 16)))...)
		case c == 'c':
			plain = append(plain, 0)
		default:
			plain = append(plain, '\\', c)
		}
		if plain[size] == 0 { // shells differ on what follows
			return string(plain[:size]) + Hole
		}
	}
	return string(plain)
}
