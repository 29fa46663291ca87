package collector

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
)

// Whatever its file says, a token has an agent, answers to no other secret, and is given no shard of dsm's own.
func FuzzTokenFile(f *testing.F) {
	const secret = "dummy-token"
	f.Add([]byte(`{"id":"0123456789ab","agent":"bot","shards":["*","_*"],"added":"2026-01-02T03:04:05Z"}`), secret+" ")
	f.Fuzz(func(t *testing.T, file []byte, shown string) {
		ts := &Tokens{dir: t.TempDir()}
		storetest.Check(t, os.WriteFile(filepath.Join(ts.dir, fmt.Sprintf("%x", sha256.Sum256([]byte(secret)))), file, 0o600))
		if token, err := ts.find(secret); err == nil && (token.Agent == "" || token.permit(journal.Shard) == nil || token.permit("../a") == nil) {
			t.Errorf("the token is %+v", token)
		}
		if other, _ := ts.find(shown); other != nil && shown != secret {
			t.Errorf("%q is taken for it", shown)
		}
	})
}
