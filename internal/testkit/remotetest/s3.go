// Package remotetest starts the real servers that transfers are tested against.
// They listen on loopback only, and end with the test.
package remotetest

import (
	"context"
	"crypto/sha256"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
)

// The bucket that [S3] makes, and the dummy credentials for it.
const (
	Bucket    = "trails"
	AccessKey = "dummy-access-key"
	SecretKey = "dummy-secret-key"
)

// S3 starts SeaweedFS and returns the environment variables that reach it.
func S3(t testing.TB) map[string]string {
	t.Helper()
	weed, dir := testenv.Tool(t, "weed"), t.TempDir()
	identities := filepath.Join(dir, "s3.json")
	storetest.Check(t, os.WriteFile(identities, fmt.Appendf(nil,
		`{"identities":[{"name":"test","credentials":[{"accessKey":%q,"secretKey":%q}],"actions":["Admin","Read","Write","List"]}]}`, AccessKey, SecretKey), 0o600))
	// A port may be taken between finding it free and the server's start.
	for tries := 1; ; tries++ {
		endpoint, err := startWeed(t, weed, identities)
		if err == nil {
			return map[string]string{"AWS_ENDPOINT_URL": endpoint, "AWS_ACCESS_KEY_ID": AccessKey, "AWS_SECRET_ACCESS_KEY": SecretKey}
		} else if tries == 3 {
			t.Fatal(err)
		}
	}
}

func startWeed(t testing.TB, weed, identities string) (endpoint string, err error) {
	dir, ports := t.TempDir(), freePorts(t, 8)
	cmd := exec.Command(weed, "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.peers=none",
		"-master.volumeSizeLimitMB=256", "-volume.max=32", "-volume.preStopSeconds=0", "-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock",
		"-s3", "-s3.port.iceberg=0", "-s3.config="+identities)
	for i, part := range []string{"s3", "master", "volume", "filer"} {
		cmd.Args = append(cmd.Args, fmt.Sprintf("-%s.port=%d", part, ports[2*i]), fmt.Sprintf("-%s.port.grpc=%d", part, ports[2*i+1]))
	}
	var log strings.Builder
	cmd.Dir, cmd.Env, cmd.Stderr = dir, append(testenv.NoAWS(), "HOME="+dir, "TMPDIR="+dir), &log
	storetest.Check(t, cmd.Start())
	running, ended := context.WithCancel(context.Background())
	go func() { _ = cmd.Wait(); ended() }()
	stop := func() { _ = cmd.Process.Kill(); <-running.Done() } // it takes 20 seconds to stop by itself
	t.Cleanup(func() {
		stop()
		for _, port := range ports {
			sockets, _ := filepath.Glob(fmt.Sprintf("/tmp/seaweedfs-*-%d.sock", port))
			for _, socket := range sockets {
				_ = os.Remove(socket)
			}
		}
	})

	endpoint = fmt.Sprintf("http://127.0.0.1:%d", ports[0])
	ctx, cancel := context.WithTimeout(running, 2*time.Minute)
	defer cancel()
	for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
		_, _ = send(ctx, http.MethodPut, endpoint+"/"+Bucket, "") // the next write shows whether it exists
		if _, err = send(ctx, http.MethodPut, endpoint+"/"+Bucket+"/ready", "yes"); err == nil {
			return endpoint, nil
		}
	}
	stop()
	return "", fmt.Errorf("SeaweedFS did not start: %w\n%s", err, &log)
}

// Put stores an object in the server that [S3] started.
func Put(ctx context.Context, endpoint, key string, data []byte) error {
	_, err := send(ctx, http.MethodPut, endpoint+"/"+Bucket+"/"+key, string(data))
	return err
}

// Empty removes the objects under a prefix, up to a page of them, from the server that [S3] started.
func Empty(ctx context.Context, endpoint, prefix string) error {
	var page struct{ Contents []struct{ Key string } }
	listing, err := send(ctx, http.MethodGet, endpoint+"/"+Bucket+"?list-type=2&prefix="+prefix, "")
	if err == nil {
		err = xml.Unmarshal(listing, &page)
	}
	for i := 0; i < len(page.Contents) && err == nil; i++ {
		_, err = send(ctx, http.MethodDelete, endpoint+"/"+Bucket+"/"+page.Contents[i].Key, "")
	}
	return err
}

func send(ctx context.Context, method, url, body string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	digest := fmt.Sprintf("%x", sha256.Sum256([]byte(body)))
	request.Header.Set("X-Amz-Content-Sha256", digest)
	if err := v4.NewSigner().SignHTTP(ctx, aws.Credentials{AccessKeyID: AccessKey, SecretAccessKey: SecretKey}, request, digest, "s3", "us-east-1", time.Now()); err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode >= http.StatusMultipleChoices {
		return nil, errors.New(response.Status)
	}
	return io.ReadAll(response.Body)
}

func freePorts(t testing.TB, count int) (ports []int) {
	for range count {
		listener := Listen(t)
		defer listener.Close()
		ports = append(ports, listener.Addr().(*net.TCPAddr).Port)
	}
	return ports
}

// Listen listens on a free port of loopback until the test ends.
func Listen(t testing.TB) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	storetest.Check(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}
