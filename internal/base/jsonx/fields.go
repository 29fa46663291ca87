package jsonx

// Fields are an object's raw members by name, for reading a format that another
// program may change: whatever is absent or of another type reads as empty.
type Fields map[string][]byte

// FieldsOf returns nil for anything but an object. Its values are slices of object.
func FieldsOf(object []byte) Fields {
	if len(object) == 0 {
		return nil
	}
	c := newCursor(object)
	defer c.release()
	if fields := c.fields(); c.end() == nil {
		return fields
	}
	return nil
}

// fields reads an object, or returns nil. Its map never grows, and its names share one string.
func (c *cursor) fields() Fields {
	type member struct {
		nameSize int
		value    []byte
	}
	members, joined := make([]member, 0, 32), make([]byte, 0, 512)
	err := c.members(func(name, value []byte) {
		members, joined = append(members, member{len(name), value}), append(joined, name...)
	})
	if err != nil {
		return nil
	}
	fields, names := make(Fields, len(members)), string(joined)
	for _, m := range members {
		fields[names[:m.nameSize]], names = m.value, names[m.nameSize:]
	}
	return fields
}

// Text returns a member that is a string.
func (f Fields) Text(name string) string {
	text, _ := String(f[name])
	return text
}

// True reports whether a member is true.
func (f Fields) True(name string) bool { return string(f[name]) == "true" }

// Has reports whether a member is there and is not null.
func (f Fields) Has(name string) bool { return f[name] != nil && string(f[name]) != "null" }

// Object returns a member that is an object.
func (f Fields) Object(name string) Fields { return FieldsOf(f[name]) }

// Objects returns the objects in a member that is an array.
func (f Fields) Objects(name string) (objects []Fields) {
	if len(f[name]) == 0 {
		return nil
	}
	c := newCursor(f[name])
	defer c.release()
	if open, err := c.decoder.ReadToken(); err != nil || open.Kind() != '[' {
		return nil
	}
	for c.decoder.PeekKind() != ']' {
		if c.decoder.PeekKind() != '{' {
			if c.decoder.SkipValue() != nil {
				return nil
			}
		} else if fields := c.fields(); fields != nil {
			objects = append(objects, fields)
		} else {
			return nil
		}
	}
	return objects
}

// Elements returns the raw elements of an array, and nil for anything else.
func Elements(array []byte) (elements [][]byte) {
	if len(array) == 0 {
		return nil
	}
	c := newCursor(array)
	defer c.release()
	if open, err := c.decoder.ReadToken(); err != nil || open.Kind() != '[' {
		return nil
	}
	for c.decoder.PeekKind() != ']' {
		element, err := c.value()
		if err != nil {
			return nil
		}
		elements = append(elements, element)
	}
	return elements
}
