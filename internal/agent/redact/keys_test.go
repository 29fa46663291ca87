package redact

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"math/big"
	"strings"
	"testing"
	"testing/cryptotest"

	"golang.org/x/crypto/ssh"
)

var begin, end = "-----BEGIN RSA " + "PRIVATE KEY-----", "-----END RSA " + "PRIVATE KEY-----"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func pemLines(block *pem.Block) []string {
	return strings.Split(strings.TrimSpace(string(pem.EncodeToMemory(block))), "\n")
}

// keyLines returns the lines of a new key of each kind, and of a certificate.
func keyLines(tb testing.TB) map[string][]string {
	if t, isTest := tb.(*testing.T); isTest {
		cryptotest.SetGlobalRandom(t, 1)
	}
	const private = "PRIVATE KEY"
	r, e := must(rsa.GenerateKey(rand.Reader, 1024)), must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	ed := ed25519.NewKeyFromSeed(bytes.Repeat([]byte{7}, ed25519.SeedSize))
	template := &x509.Certificate{SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: "example.com"}}
	return map[string][]string{
		"rsa":         pemLines(&pem.Block{Type: "RSA " + private, Bytes: x509.MarshalPKCS1PrivateKey(r)}),
		"pkcs8":       pemLines(&pem.Block{Type: private, Bytes: must(x509.MarshalPKCS8PrivateKey(r))}),
		"ec":          pemLines(&pem.Block{Type: "EC " + private, Bytes: must(x509.MarshalECPrivateKey(e))}),
		"ed25519":     pemLines(&pem.Block{Type: private, Bytes: must(x509.MarshalPKCS8PrivateKey(ed))}),
		"openssh":     pemLines(must(ssh.MarshalPrivateKey(ed, "ann@host"))),
		"certificate": pemLines(&pem.Block{Type: "CERTIFICATE", Bytes: must(x509.CreateCertificate(rand.Reader, template, template, &r.PublicKey, r))}),
		"public":      pemLines(&pem.Block{Type: "PUBLIC KEY", Bytes: must(x509.MarshalPKIXPublicKey(&r.PublicKey))}),
	}
}

func each(lines []string, format string) (out []string) {
	for i, line := range lines {
		out = append(out, strings.NewReplacer("N#", fmt.Sprint(i+8), "L#", line).Replace(format))
	}
	return out
}

func asJSON(value any) string { return string(must(json.Marshal(value))) }

var layouts = map[string]func([]string) string{
	"file":     func(l []string) string { return strings.Join(l, "\n") + "\n" },
	"windows":  func(l []string) string { return strings.Join(l, "\r\n") },
	"one line": func(l []string) string { return "KEY=" + strings.Join(l, " ") },
	"string":   func(l []string) string { return asJSON(asJSON(strings.Join(l, "\n"))) },
	"php":      func(l []string) string { return strings.ReplaceAll(asJSON(strings.Join(l, "\n")), "/", `\/`) },
	"added":    func(l []string) string { return strings.Join(each(l, "+L#"), "\n") },
	"removed":  func(l []string) string { return strings.Join(each(l, "-L#"), "\n") },
	"patch":    func(l []string) string { return asJSON(map[string]any{"lines": each(l, "+L#")}) },
	"objects":  func(l []string) string { return "[" + strings.Join(each(l, `{"line":N#,"text":"L#"}`), ",") + "]" },
	"numbered": func(l []string) string { return strings.Join(each(l, "    N#→L#"), "\n") },
	"grep":     func(l []string) string { return strings.Join(each(l, "deploy/keys/server.pem:N#:L#"), "\n") },
	"source":   func(l []string) string { return strings.Join(each(l, `	"L#\n" +`), "\n") },
	"yaml":     func(l []string) string { return "tls: |\n" + strings.Join(each(l, "  L#"), "\n") },
}

func TestAKeyGoesHoweverItIsLaidOut(t *testing.T) {
	for kind, whole := range keyLines(t) {
		parts := map[string][]string{"whole": whole, "no begin": whole[1:], "no end": whole[:len(whole)-1], "bare": whole[1 : len(whole)-1]}
		if len(whole) > 4 {
			parts["head"], parts["tail"], parts["last"] = whole[:3], whole[len(whole)-4:], whole[len(whole)-2:]
		}
		for part, lines := range parts {
			for name, layout := range layouts {
				hidden := make([]string, len(lines))
				for i, line := range lines {
					if hidden[i] = line; kind != "certificate" && kind != "public" && !strings.HasPrefix(line, dashes) {
						hidden[i] = Mark
					}
				}
				if got, _ := (Redactor{}).Apply([]byte(layout(lines))); string(got) != layout(hidden) {
					t.Errorf("%s, %s, %s:\n%s", kind, part, name, got)
				}
			}
		}
	}
}

func TestAHunkFromTheMiddleOfAKey(t *testing.T) {
	keys := keyLines(t)
	hunk := func(lines []string) string {
		return "@@ -3,3 +3,4 @@\n" + strings.Join(each(lines, " L#"), "\n") + "\n+# note\n"
	}
	check(t, Redactor{}, hunk(keys["rsa"][4:7]), hunk([]string{Mark, Mark, Mark}), 1)
	text := base64.StdEncoding.EncodeToString([]byte(strings.Repeat("Some text in base64. ", 9)))
	for _, lines := range [][]string{keys["certificate"][1:4], {text[:64], text[64:128]}} {
		check(t, Redactor{}, hunk(lines), hunk(lines), 0)
	}
}

func TestAKeyBesideACertificate(t *testing.T) {
	keys := keyLines(t)
	certificate := strings.Join(keys["certificate"], "\n") + "\n"
	got, n := Redactor{}.Apply([]byte(certificate + strings.Join(keys["ec"], "\n") + "\n" + certificate))
	if n != 1 || bytes.Count(got, []byte(certificate)) != 2 || bytes.Count(got, []byte(Mark)) != len(keys["ec"])-2 {
		t.Errorf("%d: %s", n, got)
	}
	encoded := base64.StdEncoding.EncodeToString([]byte(strings.Join(keys["ec"], "\n")))
	check(t, Redactor{}, "tls.x: "+encoded, "tls.x: "+Mark, 1)
}
