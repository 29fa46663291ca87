package input

import (
	"io"
	"strings"
	"testing"
)

func TestExplain(t *testing.T) {
	for line, want := range map[string]string{"\xff\xfe{\x00": "UTF-16", "{}\r{}": "CR alone", `{"a":"}\r{`: "EOF"} {
		if err := Explain([]byte(line), io.EOF); !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %s", line, err, want)
		}
	}
}
