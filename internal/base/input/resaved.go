package input

import (
	"bytes"
	"errors"
)

// Explain replaces the error for a line of JSON that did not parse, if the line
// shows that the cause is how its file was saved.
func Explain(line []byte, err error) error {
	switch {
	case bytes.HasPrefix(line, []byte("\xff\xfe")) || bytes.HasPrefix(line, []byte("\xfe\xff")):
		return errors.New("the file was saved as UTF-16, and must be UTF-8")
	case bytes.Contains(line, []byte("}\r{")):
		return errors.New("the file was saved with CR alone as its line ending")
	}
	return err
}
