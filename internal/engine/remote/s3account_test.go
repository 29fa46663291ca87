package remote

import (
	"crypto/sha1"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
)

// cloud plays STS, single sign-on, a container's endpoint, IMDSv2 and an empty bucket.
// It numbers the keys that it gives: the first from STS's AssumeRole is role-1.
type cloud struct {
	t        *testing.T
	url, dir string

	mu       sync.Mutex
	lifetime time.Duration
	given    int
	// signers has the key and the region of each request to the bucket.
	signers []string
	// refuse, if set, may answer in the bucket's place.
	refuse func(w http.ResponseWriter, key, region string) bool
}

// newCloud points every AWS address of this process at the mock.
func newCloud(t *testing.T) *cloud {
	c := &cloud{t: t, dir: t.TempDir(), lifetime: time.Hour}
	server := httptest.NewServer(c)
	t.Cleanup(server.Close)
	c.url = server.URL
	c.set("HOME", "$DIR", "USERPROFILE", "$DIR", "AWS_CONFIG_FILE", "$DIR/config", "AWS_SHARED_CREDENTIALS_FILE", "$DIR/credentials",
		"AWS_ENDPOINT_URL", "$URL", "AWS_ENDPOINT_URL_STS", "$URL", "AWS_ENDPOINT_URL_SSO", "$URL", "AWS_ENDPOINT_URL_SSO_OIDC", "$URL",
		"AWS_EC2_METADATA_SERVICE_ENDPOINT", "$URL")
	c.write("token", "dummy-identity")
	return c
}

func (c *cloud) expand(text string) string {
	return strings.NewReplacer("$DIR", c.dir, "$URL", c.url).Replace(text)
}

func (c *cloud) set(pairs ...string) {
	for pair := range slices.Chunk(pairs, 2) {
		c.t.Setenv(pair[0], c.expand(pair[1]))
	}
}

func (c *cloud) write(name, text string) {
	path := filepath.Join(c.dir, name)
	check(c.t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(c.expand(text)), 0o600)))
}

var signedBy = regexp.MustCompile(`Credential=([^/]*)/\d+/([^/]*)/`)

func (c *cloud) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var key, region string
	if signer := signedBy.FindStringSubmatch(r.Header.Get("Authorization")); signer != nil {
		key, region = signer[1], signer[2]
	}
	expires := time.Now().Add(c.lifetime).UTC()
	give := func(kind, format string, expiry any) {
		c.given++
		fmt.Fprintf(w, format, fmt.Sprint(kind, "-", c.given), expiry)
	}
	const asJSON = `{"Code":"Success","AccessKeyId":%q,"SecretAccessKey":"dummy-secret","Token":"dummy-token","Expiration":%q}`
	action := r.PostFormValue("Action")
	asXML := "<" + action + "Response><" + action + "Result><Credentials><AccessKeyId>%s</AccessKeyId><SecretAccessKey>dummy-secret</SecretAccessKey>" +
		"<SessionToken>dummy-token</SessionToken><Expiration>%s</Expiration></Credentials></" + action + "Result></" + action + "Response>"
	const roles = "/latest/meta-data/iam/security-credentials/"
	hasSession := r.Header.Get("X-Aws-Ec2-Metadata-Token") == "dummy-session"
	switch path := r.URL.Path; {
	case action == "AssumeRole" && key == "base":
		give("role", asXML, expires.Format(time.RFC3339))
	case action == "AssumeRoleWithWebIdentity" && r.PostFormValue("WebIdentityToken") == "dummy-identity":
		give("web", asXML, expires.Format(time.RFC3339))
	case action != "":
		w.WriteHeader(http.StatusForbidden)
		fmt.Fprint(w, "<ErrorResponse><Error><Code>AccessDenied</Code><Message>not\nauthorized\u009b2J</Message></Error></ErrorResponse>")
	case path == "/federation/credentials" && r.Header.Get("X-Amz-Sso_bearer_token") == "dummy-login":
		give("sso", `{"roleCredentials":{"accessKeyId":%q,"secretAccessKey":"dummy-secret","sessionToken":"dummy-token","expiration":%d}}`, expires.UnixMilli())
	case path == "/container" && r.Header.Get("Authorization") == "dummy-identity":
		give("container", asJSON, expires.Format(time.RFC3339))
	case path == "/latest/api/token" && r.Method == http.MethodPut:
		w.Header().Set("X-Aws-Ec2-Metadata-Token-Ttl-Seconds", "21600")
		fmt.Fprint(w, "dummy-session")
	case path == roles && hasSession:
		fmt.Fprint(w, "recorder")
	case path == roles+"recorder" && hasSession:
		give("instance", asJSON, expires.Format(time.RFC3339))
	case !strings.HasPrefix(path, "/trails/") || strings.Contains(key, "-") && r.Header.Get("X-Amz-Security-Token") != "dummy-token":
		w.WriteHeader(http.StatusUnauthorized)
	default:
		if c.signers = append(c.signers, key+" "+region); c.refuse == nil || !c.refuse(w, key, region) {
			fmt.Fprint(w, "<ListBucketResult></ListBucketResult>")
		}
	}
}

func (c *cloud) reader() *Reader { return NewReader(c.t.Context(), Options{}) }

// list lists the bucket, once it is sure that the bucket is on loopback.
func (c *cloud) list(r *Reader) error {
	if client, err := r.clients.s3(); err == nil && !strings.Contains(client.account.server, "://127.0.0.1:") {
		c.t.Errorf("the server is %q", client.account.server)
		return nil
	}
	_, _, err := r.Repositories("s3://trails/fleet")
	return err
}

func (c *cloud) signedBy(want ...string) {
	c.t.Helper()
	c.mu.Lock()
	defer c.mu.Unlock()
	if got := slices.Compact(c.signers); !slices.Equal(got, want) {
		c.t.Errorf("the requests were signed by %q, want %q", got, want)
	}
}

const (
	baseKeys   = "aws_access_key_id = base\naws_secret_access_key = dummy-secret\n"
	roleARN    = "arn:aws:iam::111122223333:role/recorder"
	ssoProfile = "[default]\nsso_session = work\nsso_account_id = 111122223333\nsso_role_name = audit\n" +
		"[sso-session work]\nsso_region = eu-west-1\nsso_start_url = https://login.invalid/start\n"
)

// roleSources set up each source of credentials that expire, by the kind of key that it gives.
var roleSources = map[string]func(*cloud){
	"role": func(c *cloud) {
		c.write("credentials", "[base]\n"+baseKeys)
		c.write("config", "[profile audit]\nsource_profile = base\nrole_arn = "+roleARN)
		c.set("AWS_PROFILE", "audit")
	},
	"web": func(c *cloud) { c.set("AWS_WEB_IDENTITY_TOKEN_FILE", "$DIR/token", "AWS_ROLE_ARN", roleARN) },
	"sso": func(c *cloud) {
		c.write("config", ssoProfile)
		c.write(fmt.Sprintf(".aws/sso/cache/%x.json", sha1.Sum([]byte("work"))), `{"accessToken":"dummy-login","expiresAt":"2100-01-01T00:00:00Z"}`)
	},
	"container": func(c *cloud) {
		c.set("AWS_CONTAINER_CREDENTIALS_FULL_URI", "$URL/container", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", "$DIR/token")
	},
	"instance": func(c *cloud) { c.set("AWS_EC2_METADATA_DISABLED", "") },
}

func TestARoleIsTakenOnceForManyReaders(t *testing.T) {
	for kind, setUp := range roleSources {
		t.Run(kind, func(t *testing.T) {
			c := newCloud(t)
			setUp(c)
			r := c.reader()
			var readers sync.WaitGroup
			for range 20 {
				readers.Go(func() {
					if err := c.list(r); err != nil {
						t.Error(err)
					}
				})
			}
			readers.Wait()
			c.signedBy(kind + "-1 us-east-1")
		})
	}
}

func TestAServerForEverythingIsAlsoAskedForRoles(t *testing.T) {
	for _, kind := range []string{"role", "web"} {
		t.Run(kind, func(t *testing.T) {
			c := newCloud(t)
			roleSources[kind](c)
			check(t, os.Unsetenv("AWS_ENDPOINT_URL_STS"))
			check(t, c.list(c.reader()))
			c.signedBy(kind + "-1 us-east-1")
		})
	}
}

func TestARoleIsTakenAgainWhenItExpires(t *testing.T) {
	for kind, setUp := range roleSources {
		t.Run(kind, func(t *testing.T) {
			c := newCloud(t)
			setUp(c)
			c.lifetime = -time.Hour
			r := c.reader()
			_, err := r.clients.s3()
			check(t, err)
			c.mu.Lock()
			c.lifetime = time.Hour
			c.mu.Unlock()
			check(t, errors.Join(c.list(r), c.list(r)))
			c.signedBy(kind + "-2 us-east-1")
		})
	}
}

func TestProfilesAndTheEnvironment(t *testing.T) {
	inEnvironment := []string{"AWS_ACCESS_KEY_ID", "env", "AWS_SECRET_ACCESS_KEY", "dummy-secret"}
	for name, test := range map[string]struct {
		config, credentials string
		variables           []string
		want                string
	}{
		"the default profile": {"[default]\nregion = eu-west-1", "[default]\n" + baseKeys, nil, "base eu-west-1"},
		"saved on Windows":    {"[default]\r\nregion = eu-west-1\r\n", strings.ReplaceAll("[default]\n"+baseKeys, "\n", "\r\n"), nil, "base eu-west-1"},
		"a named one":         {"[profile b]\nregion = eu-west-2\n" + baseKeys, "", []string{"AWS_PROFILE", "b"}, "base eu-west-2"},
		"its server":          {"[default]\nendpoint_url = $URL\n" + baseKeys, "", []string{"AWS_ENDPOINT_URL", ""}, "base us-east-1"},
		"its server for S3": {"[default]\nendpoint_url = $URL/wrong\nservices = own\n" + baseKeys + "[services own]\ns3 =\n  endpoint_url = $URL\n", "",
			[]string{"AWS_ENDPOINT_URL", ""}, "base us-east-1"},
		"the environment comes first": {"[default]\nregion = eu-west-1\nendpoint_url = $URL/wrong\n" + baseKeys, "",
			append([]string{"AWS_DEFAULT_REGION", "eu-west-3"}, inEnvironment...), "env eu-west-3"},
		"and needs no sound profile": {"[default]\nsource_profile = gone\nrole_arn = " + roleARN, "", inEnvironment, "env us-east-1"},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCloud(t)
			c.write("config", test.config)
			c.write("credentials", test.credentials)
			c.set(test.variables...)
			check(t, c.list(c.reader()))
			c.signedBy(test.want)
		})
	}
}

func TestAFileOfCredentialsIsReadAgainWhenTheyExpire(t *testing.T) {
	c := newCloud(t)
	c.write("credentials", "[default]\n"+baseKeys)
	r := c.reader()
	check(t, c.list(r))
	c.mu.Lock()
	c.refuse = func(w http.ResponseWriter, _, _ string) bool {
		w.WriteHeader(http.StatusBadRequest)
		fmt.Fprint(w, "<Error><Code>ExpiredToken</Code></Error>")
		return true
	}
	c.mu.Unlock()
	c.write("credentials", "[default]\n"+strings.Replace(baseKeys, "base", "next", 1))
	if err := c.list(r); err == nil || !strings.Contains(fault.Hint(err), `profile "default"`) || len(c.signers) != 3 {
		t.Errorf("with nothing but expired ones, %d requests gave %v", len(c.signers), err)
	}
	c.signedBy("base us-east-1", "next us-east-1")
}

func TestABucketIsFollowedToItsRegion(t *testing.T) {
	c := newCloud(t)
	c.write("credentials", "[default]\n"+baseKeys)
	c.refuse = func(w http.ResponseWriter, _, region string) bool {
		if w.Header().Set("X-Amz-Bucket-Region", "eu-north-1"); region != "eu-north-1" {
			w.WriteHeader(http.StatusMovedPermanently)
		}
		return region != "eu-north-1"
	}
	r := c.reader()
	check(t, errors.Join(c.list(r), c.list(r)))
	c.signedBy("base us-east-1", "base eu-north-1")
}

func TestAServerWithItsOwnAuthority(t *testing.T) {
	c := newCloud(t)
	server := httptest.NewTLSServer(c)
	defer server.Close()
	c.write("ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	c.write("config", "[default]\nca_bundle = $DIR/ca.pem\n"+baseKeys)
	c.set("AWS_ENDPOINT_URL_S3", server.URL)
	check(t, c.list(c.reader()))
	c.signedBy("base us-east-1")
}

func TestALackOfCredentialsIsExplained(t *testing.T) {
	for want, setUp := range map[string]func(*cloud){
		"(AWS_EC2_METADATA_DISABLED is set)": func(*cloud) {},
		"no instance role gave any (ec2imds": func(c *cloud) {
			none := httptest.NewServer(http.NotFoundHandler())
			c.t.Cleanup(none.Close)
			c.set("AWS_EC2_METADATA_SERVICE_ENDPOINT", none.URL, "AWS_EC2_METADATA_DISABLED", "")
		},
		"only one is set":                           func(c *cloud) { roleSources["instance"](c); c.set("AWS_ACCESS_KEY_ID", "env") },
		`"audit" is not in`:                         func(c *cloud) { roleSources["instance"](c); c.set("AWS_PROFILE", "audit") },
		"aws sso login --profile default":           func(c *cloud) { c.write("config", ssoProfile) },
		"credentials starts with a byte order mark": func(c *cloud) { roleSources["instance"](c); c.write("credentials", "\ufeff[default]\n"+baseKeys) },
		"config starts with a byte order mark":      func(c *cloud) { c.write("config", "\xff\xfe[\x00d\x00") },
		"MFA code": func(c *cloud) {
			c.write("config", "[profile base]\n"+baseKeys+"[default]\nsource_profile = base\nmfa_serial = phone\nrole_arn = "+roleARN)
		},
		"valid JSON":                      func(c *cloud) { c.write("config", "[default]\ncredential_process = echo dummy-secret") },
		"exit status 3":                   func(c *cloud) { c.write("config", "[default]\ncredential_process = exit 3") },
		"AccessDenied: not authorized":    func(c *cloud) { roleSources["web"](c); c.write("token", "dummy-other") },
		filepath.FromSlash("/gone.token"): func(c *cloud) { roleSources["web"](c); c.set("AWS_WEB_IDENTITY_TOKEN_FILE", "$DIR/gone.token") },
	} {
		t.Run("", func(t *testing.T) {
			c := newCloud(t)
			setUp(c)
			err := c.list(c.reader())
			said := fmt.Sprint(err, "; ", fault.Hint(err))
			if t.Log(said); !errors.Is(err, fault.ErrInvalid) || disk.Missing(err) || !strings.Contains(said, want) || strings.Contains(said, "dummy") || strings.ContainsAny(said, "\n\u009b") {
				t.Errorf("want %q", want)
			}
			c.signedBy()
		})
	}
}
