package install

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/tailscale/hujson"

	"github.com/dsmlog/dsm/internal/base/input"
)

// registration is an element for an event's list, as compact JSON.
type registration struct{ event, element string }

// settings is a file being edited. All that is not dsm's keeps its bytes:
// comments, order, spacing and line ends.
type settings struct {
	indent, newline string
	isOurs          func(command string) bool
	removed         bool
}

// rewrite returns the settings with the wanted hooks and no others of dsm's, or
// nil if that leaves nothing. versioned says that the format needs "version":1.
func rewrite(before []byte, wanted []registration, versioned bool, isOurs func(string) bool) ([]byte, error) {
	text, marked := bytes.CutPrefix(before, []byte(input.Mark))
	if !utf8.Valid(text) {
		return nil, errors.New("the file is not UTF-8")
	}
	if len(bytes.TrimSpace(text)) == 0 {
		text = []byte("{}\n")
	}
	file, err := hujson.Parse(text)
	if err != nil {
		return nil, fmt.Errorf("not valid JSON: %s", strings.TrimPrefix(err.Error(), "hujson: "))
	}
	root, isObject := file.Value.(*hujson.Object)
	if !isObject {
		return nil, errors.New("the file is not a JSON object")
	}
	s := newSettings(text, root, isOurs)
	if versioned && wanted != nil {
		s.ensure(root, 1, "version", hujson.Int(1))
	}
	hooks, isObject := s.ensure(root, 1, "hooks", new(hujson.Object)).(*hujson.Object)
	if !isObject {
		return nil, errors.New(`"hooks" is not an object`)
	}
	if err := s.register(hooks, wanted); err != nil {
		return nil, err
	}
	if wanted == nil && !s.removed {
		return before, nil
	}
	if len(hooks.Members) == 0 && len(commentsIn(hooks.AfterExtra)) == 0 {
		s.dropMembers(root, func(m *hujson.ObjectMember) bool { return m.Value.Value == hooks })
	}
	after := file.Pack()
	if rest := string(bytes.Join(bytes.Fields(after), nil)); rest == "{}" || versioned && rest == `{"version":1}` {
		return nil, nil
	}
	if marked {
		after = append([]byte(input.Mark), after...)
	}
	return after, nil
}

func newSettings(text []byte, root *hujson.Object, isOurs func(string) bool) *settings {
	s := &settings{indent: "  ", newline: "\n", isOurs: isOurs}
	if bytes.Contains(text, []byte("\r\n")) {
		s.newline = "\r\n"
	}
	if len(root.Members) > 0 {
		lead := string(root.Members[0].Name.BeforeExtra)
		if i := strings.LastIndexByte(lead, '\n'); i >= 0 && strings.TrimSpace(lead[i:]) == "" {
			s.indent = lead[i+1:]
		}
	}
	return s
}

func (s *settings) register(hooks *hujson.Object, wanted []registration) error {
	kept := map[*hujson.Array]hujson.ValueTrimmed{}
	for _, want := range wanted {
		list, isArray := s.ensure(hooks, 2, want.event, new(hujson.Array)).(*hujson.Array)
		if !isArray {
			return fmt.Errorf("the hooks of %q are not an array", want.event)
		}
		at := slices.IndexFunc(list.Elements, func(element hujson.Value) bool {
			element = element.Clone()
			element.Minimize()
			return element.String() == want.element
		})
		if at < 0 {
			at = len(list.Elements)
			lead := s.makeRoom(&list.AfterExtra, at, 3)
			var indented bytes.Buffer
			_ = json.Indent(&indented, []byte(want.element), strings.Repeat(s.indent, 3), s.indent) // Parse reports it
			element, err := hujson.Parse([]byte(string(lead) + strings.ReplaceAll(indented.String(), "\n", s.newline)))
			if err != nil {
				return err
			}
			if at > 0 && list.Elements[at-1].AfterExtra != nil { // a trailing comma
				element.AfterExtra = hujson.Extra{}
			}
			list.Elements = append(list.Elements, element)
		}
		kept[list] = list.Elements[at].Value
	}
	s.dropMembers(hooks, func(event *hujson.ObjectMember) bool {
		list, isArray := event.Value.Value.(*hujson.Array)
		return isArray && s.purge(list, kept[list])
	})
	return nil
}

// purge drops dsm's handlers but one from a list of handlers or of groups, and
// reports whether that has emptied it.
func (s *settings) purge(list *hujson.Array, keep hujson.ValueTrimmed) bool {
	had := len(list.Elements)
	list.Elements = drop(s, list.Elements, &list.AfterExtra, func(v *hujson.Value) (_, _ *hujson.Value) { return v, v }, func(element *hujson.Value) bool {
		object, isObject := element.Value.(*hujson.Object)
		if !isObject || element.Value == keep {
			return false
		}
		if command, isLiteral := member(object, "command").(hujson.Literal); isLiteral && s.isOurs(command.String()) {
			s.removed = true
			return true
		}
		group, isArray := member(object, "hooks").(*hujson.Array)
		return isArray && s.purge(group, nil)
	})
	return had > 0 && len(list.Elements) == 0 && len(commentsIn(list.AfterExtra)) == 0
}

// member returns the value of an object's last member with a name, or nil.
func member(object *hujson.Object, name string) hujson.ValueTrimmed {
	for _, m := range slices.Backward(object.Members) {
		if m.Name.Value.(hujson.Literal).String() == name {
			return m.Value.Value
		}
	}
	return nil
}

// ensure returns a member's value. One that is missing is added at that depth.
func (s *settings) ensure(object *hujson.Object, depth int, name string, missing hujson.ValueTrimmed) hujson.ValueTrimmed {
	if value := member(object, name); value != nil {
		return value
	}
	added := hujson.ObjectMember{
		Name:  hujson.Value{BeforeExtra: s.makeRoom(&object.AfterExtra, len(object.Members), depth), Value: hujson.String(name)},
		Value: hujson.Value{BeforeExtra: hujson.Extra(" "), Value: missing},
	}
	if n := len(object.Members); n > 0 && object.Members[n-1].Value.AfterExtra != nil { // a trailing comma
		added.Value.AfterExtra = hujson.Extra{}
	}
	object.Members = append(object.Members, added)
	return missing
}

// makeRoom returns what goes before a new last item, at a depth, in a container
// that has some items. The comments at its end stay ahead of the new one, beside
// what they are about. An empty container's closing bracket gets its own line.
func (s *settings) makeRoom(beforeClose *hujson.Extra, items, depth int) hujson.Extra {
	comments := commentsIn(*beforeClose)
	if *beforeClose = (*beforeClose)[len(comments):]; items == 0 && len(comments) == 0 {
		*beforeClose = s.line(depth - 1)
	}
	return slices.Concat(comments, s.line(depth))
}

// commentsIn returns extra up to the end of its last comment.
func commentsIn(extra hujson.Extra) hujson.Extra { return bytes.TrimRight(extra, " \t\r\n") }

func (s *settings) line(depth int) hujson.Extra {
	return hujson.Extra(s.newline + strings.Repeat(s.indent, depth))
}

func (s *settings) dropMembers(object *hujson.Object, doomed func(*hujson.ObjectMember) bool) {
	object.Members = drop(s, object.Members, &object.AfterExtra, func(m *hujson.ObjectMember) (_, _ *hujson.Value) { return &m.Name, &m.Value }, doomed)
}

// drop removes items but not the comments before them, and leaves a trailing comma
// only where there was one. ends gives an item's first and last value.
func drop[Item any](s *settings, items []Item, beforeClose *hujson.Extra, ends func(*Item) (first, last *hujson.Value), doomed func(*Item) bool) (kept []Item) {
	var comments hujson.Extra
	putBefore := func(extra *hujson.Extra) {
		lastLine := comments[bytes.LastIndexByte(comments, '\n')+1:]
		if bytes.Contains(lastLine, []byte("//")) && !bytes.HasPrefix(*extra, []byte(s.newline)) {
			comments = append(comments, s.newline...)
		}
		*extra, comments = append(comments, *extra...), nil
	}
	for i := range items {
		first, _ := ends(&items[i])
		if putBefore(&first.BeforeExtra); doomed(&items[i]) {
			comments = slices.Clone(commentsIn(first.BeforeExtra))
		} else {
			kept = append(kept, items[i])
		}
	}
	putBefore(beforeClose)
	if len(kept) > 0 {
		_, last := ends(&kept[len(kept)-1])
		if _, wasLast := ends(&items[len(items)-1]); wasLast.AfterExtra == nil {
			*beforeClose, last.AfterExtra = slices.Concat(last.AfterExtra, *beforeClose), nil
		} else if last.AfterExtra == nil {
			last.AfterExtra = hujson.Extra{}
		}
	}
	return kept
}
