package batch

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/objects"
)

// member is a name and its JSON value.
type member struct {
	name  string
	value []byte
}

// request is one line. Its getters keep the first fault in err, so that an
// operation reads all its members and checks once.
type request struct {
	members []member
	err     error
}

// parseRequest returns a request even with an error, for the sake of its id. Its members
// are parts of line. It takes the one that is named also, besides those of its operation.
func parseRequest(line []byte, also string) (*request, operation, error) {
	r := new(request)
	if !utf8.Valid(line) {
		return r, operation{}, fault.Invalid("the request is not valid UTF-8")
	}
	err := jsonx.Members(line, func(name, value []byte) {
		r.members = append(r.members, member{string(name), value})
	})
	if err != nil {
		return r, operation{}, fault.Invalid("the request is %w", err)
	}
	name := r.text("op", "append")
	op, known := operations[name]
	if !known {
		r.fail(fault.Invalid("unknown op %.80q", name).WithHint("use one of: %s", strings.Join(slices.Sorted(maps.Keys(operations)), ", ")))
	}
	for i := 0; i < len(r.members) && r.err == nil; i++ {
		switch given := r.members[i].name; {
		case given != "op" && given != "id" && given != also && !slices.Contains(op.members, given):
			r.fail(fault.Invalid("unknown member %.80q", given).WithHint("%s takes: %s", name, strings.Join(op.members, ", ")))
		case slices.ContainsFunc(r.members[:i], func(m member) bool { return m.name == given }):
			r.fail(fault.Invalid("member %q is given twice", given))
		}
	}
	return r, op, r.err
}

func (r *request) fail(err error) {
	if r.err == nil {
		r.err = err
	}
}

// raw returns a member's JSON, or nil if it is absent.
func (r *request) raw(name string) []byte {
	for _, m := range r.members {
		if m.name == name {
			return m.value
		}
	}
	return nil
}

// set gives a member another value.
func (r *request) set(name string, value []byte) {
	r.members = slices.Insert(r.members, 0, member{name, value})
}

// optional is raw for a member whose null means absent.
func (r *request) optional(name string) []byte {
	return jsonx.UnlessNull(r.raw(name))
}

// text returns a string member, or fallback if it is absent.
func (r *request) text(name, fallback string) string {
	value := r.optional(name)
	if value == nil {
		return fallback
	}
	text, ok := jsonx.String(value)
	if !ok {
		r.fail(fault.Invalid("%s must be a string", name))
	}
	return text
}

// required is text for a member that must not come out empty.
func (r *request) required(name, fallback string) string {
	text := r.text(name, fallback)
	if text == "" {
		r.fail(fault.Invalid("the request has no %s", name))
	}
	return text
}

// flag returns a member that is true or false, and false if it is absent.
func (r *request) flag(name string) (set bool) {
	r.decode(name, "true or false", &set)
	return set
}

// texts returns a member that is an array of strings.
func (r *request) texts(name string) (list []string) {
	r.decode(name, "an array of strings", &list)
	return list
}

// decode sets dst from a member, unless it is absent. shape says what it must be.
func (r *request) decode(name, shape string, dst any) {
	if value := r.optional(name); value != nil && json.Unmarshal(value, dst) != nil {
		r.fail(fault.Invalid("%s must be %s", name, shape))
	}
}

// ids returns a member that is an array of full IDs.
func (r *request) ids(name string) (list []objects.ID) {
	for _, text := range r.texts(name) {
		id, err := objects.ParseID(text)
		if err != nil {
			r.fail(fmt.Errorf("%s: %w", name, err))
		}
		list = append(list, id)
	}
	return list
}
