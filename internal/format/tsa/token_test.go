package tsa_test

import (
	"bytes"
	"crypto/x509"
	"os"
	"path/filepath"
	"testing"

	"github.com/dsmlog/dsm/internal/format/tsa"
	"github.com/dsmlog/dsm/internal/testkit/anchortest"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
)

func TestRootsInDER(t *testing.T) {
	authority, _ := anchortest.StartAuthority(t)
	storetest.Check(t, authority.OpenSSL("x509", "-in", "root.pem", "-outform", "DER", "-out", "root.cer"))
	der, err := os.ReadFile(filepath.Join(authority.Dir, "root.cer"))
	storetest.Check(t, err)
	roots, err := tsa.ParseRoots(der)
	storetest.Check(t, err)
	token, err := tsa.Request(t.Context(), authority.URL, []byte("data"), roots, 0)
	storetest.Check(t, err)
	if _, err := tsa.Open(token.Reply, []byte("other data")); err == nil {
		t.Error("the token passes for other data")
	}
}

func TestNoChangedByteGivesAnotherTime(t *testing.T) {
	authority, roots := anchortest.StartAuthority(t)
	changeEachByte(t, authority, roots)
	authority, roots = sha1Authority(t)
	changeEachByte(t, authority, roots)
}

func changeEachByte(t *testing.T, authority *anchortest.Authority, roots *x509.CertPool) {
	token, err := tsa.Request(t.Context(), authority.URL, []byte("data"), roots, 0)
	storetest.Check(t, err)
	forged := bytes.Clone(token.Reply)
	forged[len(forged)-1] ^= 1
	if _, err := tsa.Open(forged, []byte("data")); err == nil {
		t.Error("another signature passes")
	}
	for i, sound := range token.Reply {
		for _, b := range []byte{sound + 1, 0, 0x84} {
			changed := bytes.Clone(token.Reply)
			changed[i] = b
			if got, err := tsa.Open(changed, []byte("data")); err == nil && got.ChainsTo(roots) == nil && !got.Time.Equal(token.Time) {
				t.Errorf("with %#x at %d, a token of %s passes", b, i, got.Time)
			}
		}
	}
}

// A token is parsed before anything vouches for it, in any repository that is verified.
func FuzzOpen(f *testing.F) {
	authority, roots := anchortest.StartAuthority(f)
	token, err := tsa.Request(f.Context(), authority.URL, []byte("data"), roots, 0)
	storetest.Check(f, err)
	f.Add(token.Reply)
	older, olderRoots := sha1Authority(f)
	namedBySHA1, err := tsa.Request(f.Context(), older.URL, []byte("data"), olderRoots, 0)
	storetest.Check(f, err)
	f.Add(namedBySHA1.Reply)
	f.Fuzz(func(t *testing.T, reply []byte) {
		got, err := tsa.Open(reply, []byte("data"))
		if err == nil && (got.ChainsTo(roots) == nil && !got.Time.Equal(token.Time) || got.ChainsTo(olderRoots) == nil && !got.Time.Equal(namedBySHA1.Time)) {
			t.Errorf("a token of %s passes", got.Time)
		}
	})
}
