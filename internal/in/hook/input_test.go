package hook

import (
	"io"
	"strings"
	"testing"
	"time"
)

func TestReadDoesNotWaitForInputThatIsLeftOpen(t *testing.T) {
	big := `{"a":"` + strings.Repeat("}\xff", 1<<19) + `"}`
	for input, patience := range map[string]time.Duration{
		`{"a":{"b":"}"}}` + "\n": time.Hour,
		"\ufeff{\"a\":1}\r\n":    time.Hour,
		big:                      time.Hour,
		`{"a":{"b":1}`:           time.Second,
		`{"a":1} and more`:       time.Second,
		"not JSON":               time.Second,
		"":                       time.Second,
	} {
		t.Run("", func(t *testing.T) {
			t.Parallel()
			in, agent := io.Pipe()
			defer agent.Close()
			go func() { _, _ = io.WriteString(agent, input) }()
			if got := Read(in, patience); string(got) != input {
				t.Errorf("read %.40q of %.40q", got, input)
			}
		})
	}
}
