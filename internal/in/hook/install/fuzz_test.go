package install

import (
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
)

// The line that is installed is found again as dsm's own, whatever its paths hold.
func FuzzCommandReadsBack(f *testing.F) {
	f.Add("/opt/my tools/dsm", "/home/a'b/$x `y` #;\n.dsm")
	f.Add("A=", "0")
	f.Add("\u0080", "0")
	f.Fuzz(func(t *testing.T, program, dir string) {
		if dir == "" || !utf8.ValidString(program) || !utf8.ValidString(dir) || strings.ContainsAny(program+dir, "\x00\r") {
			return
		}
		line := Command{Program: program + "/dsm", Flags: []string{"--data-dir=" + dir}}.line("codex")
		got, found := parseCommand(line)
		if !found || got.Custom || !slices.Equal(got.Flags, []string{"--agent=codex", "--data-dir=" + dir}) {
			t.Errorf("%q reads back as %+v, %t", line, got, found)
		}
	})
}
