package collector_test

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"math/big"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/in/collector"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
)

// certify writes a new certificate for loopback, and returns the pool that trusts it.
func certify(t *testing.T, o collector.Options, serial int64) *x509.CertPool {
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{SerialNumber: big.NewInt(serial), NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	storetest.Check(t, err)
	key, _ := x509.MarshalPKCS8PrivateKey(private)
	text := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})
	storetest.Check(t, errors.Join(os.WriteFile(o.CertFile, text, 0o600), os.WriteFile(o.KeyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600),
		os.Chtimes(o.CertFile, time.Time{}, time.Unix(serial, 0))))
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(text)
	return pool
}

func (r rig) postWith(transport *http.Transport, url string) (protocol int) {
	r.t.Helper()
	defer transport.CloseIdleConnections()
	request, _ := http.NewRequestWithContext(r.t.Context(), http.MethodPost, url+"/v1/batch", strings.NewReader(hello))
	request.Header.Set("Authorization", "bearer "+r.Token)
	response, err := transport.RoundTrip(request)
	storetest.Check(r.t, err)
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		r.t.Fatal(response.Status)
	}
	return response.ProtoMajor
}

func TestTLSFollowsItsFilesAndASocketNeedsNone(t *testing.T) {
	dir := t.TempDir()
	socket := filepath.Join(dir, "s")
	stale, err := net.ListenUnix("unix", &net.UnixAddr{Name: socket})
	storetest.Check(t, err)
	stale.SetUnlinkOnClose(false)
	storetest.Check(t, stale.Close())
	options := collector.Options{Listen: []string{"127.0.0.1:0", "unix:" + socket}, CertFile: filepath.Join(dir, "cert"), KeyFile: filepath.Join(dir, "key")}
	first := certify(t, options, 1)
	r := start(t, options)
	if r.postWith(&http.Transport{TLSClientConfig: &tls.Config{RootCAs: first}, ForceAttemptHTTP2: true}, r.URL) != 2 {
		t.Error("gRPC needs HTTP/2")
	}
	second := certify(t, options, 2)
	r.postWith(&http.Transport{TLSClientConfig: &tls.Config{RootCAs: second}}, r.URL)
	storetest.Check(t, os.WriteFile(options.KeyFile, []byte("half a renewal"), 0o600))
	r.postWith(&http.Transport{TLSClientConfig: &tls.Config{RootCAs: second}}, r.URL)

	plain := new(http.Protocols)
	plain.SetUnencryptedHTTP2(true)
	for _, protocols := range []*http.Protocols{nil, plain} {
		r.postWith(&http.Transport{Protocols: protocols, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		}}, "http://dsm")
	}
	if r.Stop(); len(r.Records()) != 5 {
		t.Error(r.story())
	} else if _, err := os.Lstat(socket); err == nil {
		t.Error("the socket is left behind")
	}
}

// Each of these is refused before its address is bound.
func TestWhatItRefusesToListenOn(t *testing.T) {
	r := start(t, collector.Options{})
	local := []string{"127.0.0.1:0"}
	for says, options := range map[string]collector.Options{
		"only on loopback":   {Listen: []string{"127.0.0.1:0", ":0"}, Open: true, Plaintext: true},
		"in the clear":       {Listen: []string{"0.0.0.0:0"}},
		"neither HOST:PORT":  {Listen: []string{""}},
		"path of a socket":   {Listen: []string{"unix:@abstract"}},
		"TLS certificate":    {Listen: local, CertFile: "missing", KeyFile: "missing"},
		"--checkpoint-every": {Listen: local, Schedule: collector.Schedule{Push: []string{"somewhere"}}},
		"another collector":  {Listen: local},
	} {
		if _, err := collector.Listen(t.Context(), r.Store, options); !errors.Is(err, fault.ErrInvalid) && !errors.Is(err, fault.ErrRefused) || !strings.Contains(err.Error(), says) {
			t.Errorf("%s: got %v", says, err)
		}
	}
}
