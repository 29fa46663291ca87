package jsonx

// Fields are an object's raw members by name, for reading a format that another
// program may change: whatever is absent or of another type reads as empty.
type Fields map[string][]byte

// FieldsOf returns nil for anything but an object. Its values are slices of object.
func FieldsOf(object []byte) Fields {
	if len(object) == 0 {
		return nil
	}
	fields := Fields{}
	if Members(object, func(name, value []byte) { fields[string(name)] = value }) != nil {
		return nil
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
		var err error
		if c.decoder.PeekKind() == '{' {
			fields := Fields{}
			objects, err = append(objects, fields), c.members(func(name, value []byte) { fields[string(name)] = value })
		} else {
			_, err = c.value()
		}
		if err != nil {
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
