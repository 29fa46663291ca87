//go:build unix

package redact

import (
	"path/filepath"
	"syscall"
	"testing"
)

func TestAPipeIsNotWaitedFor(t *testing.T) {
	dir := t.TempDir()
	if err := syscall.Mkfifo(filepath.Join(dir, ".env"), 0o600); err != nil {
		t.Fatal(err)
	}
	checkCall(t, Redactor{}, dir, `{"command":"cat .env","file_path":".env","old_string":"a","new_string":"b"}`, "a")
}
