package otlp

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// flatMessage is one that is spread over attributes, as PREFIX.N.message.role.
type flatMessage struct {
	role    string
	content value
	parts   map[int]*flatPart
}

type flatPart struct{ kind, text []byte }

// flattened returns the messages under the first of the prefixes that has any, in order.
// It takes the attributes that it has read or, if the messages are history, all of them.
func flattened(as attributes, isHistory bool, prefixes ...string) []*flatMessage {
	var messages map[int]*flatMessage
	for _, prefix := range prefixes {
		isSpare := messages != nil
		for i := range as {
			a := &as[i]
			if !hasPrefix(a.key, prefix) {
				continue
			}
			n, rest, isNumbered := cutIndex(string(a.key[len(prefix):]))
			if !isNumbered {
				continue
			} else if a.taken = isHistory; isSpare {
				continue
			} else if messages == nil {
				messages = map[int]*flatMessage{}
			}
			if messages[n] == nil {
				messages[n] = &flatMessage{}
			}
			if messages[n].set(strings.TrimPrefix(rest, "message."), a.value) && n == 0 {
				a.taken = true
			}
		}
	}
	return inOrder(messages)
}

func cutIndex(key string) (n int, rest string, found bool) {
	digits, rest, _ := strings.Cut(key, ".")
	n, err := strconv.Atoi(digits)
	return n, rest, err == nil
}

func inOrder[T any](numbered map[int]T) (values []T) {
	if len(numbered) == 0 {
		return nil
	}
	for _, n := range slices.Sorted(maps.Keys(numbered)) {
		values = append(values, numbered[n])
	}
	return values
}

// set reports whether the message's text says all that the value does.
func (m *flatMessage) set(key string, v value) (isSpent bool) {
	switch key {
	case "role":
		m.role = string(v.text())
		return true
	case "content":
		m.content = v
		return v.content() == string(v.bytes)
	}
	if n, rest, isPart := cutIndex(strings.TrimPrefix(key, "contents.")); isPart {
		if m.parts == nil {
			m.parts = map[int]*flatPart{}
		}
		if m.parts[n] == nil {
			m.parts[n] = &flatPart{}
		}
		switch rest {
		case "message_content.type":
			m.parts[n].kind = v.text()
		case "message_content.text":
			m.parts[n].text = v.text()
		}
	}
	return false
}

func (m *flatMessage) text() string {
	var texts []string
	for _, part := range inOrder(m.parts) {
		if len(part.text) > 0 && (part.kind == nil || string(part.kind) == "text") {
			texts = append(texts, string(part.text))
		}
	}
	return cmp.Or(m.content.content(), strings.Join(texts, "\n"))
}
