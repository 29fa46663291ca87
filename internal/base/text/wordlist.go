package text

import "strings"

// WordList holds words in lower case, each between two spaces. Unlike a map, it costs
// nothing when the program starts.
type WordList string

// Has reports whether a word, in any case, is in the list.
func (l WordList) Has(word []byte) bool {
	var buffer [32]byte
	if len(word) == 0 || len(word) > len(buffer)-2 {
		return false
	}
	key := append(buffer[:0], ' ')
	for _, c := range word {
		if c == ' ' {
			return false
		} else if 'A' <= c && c <= 'Z' {
			c += 'a' - 'A'
		}
		key = append(key, c)
	}
	return strings.Contains(string(l), string(append(key, ' ')))
}
