package remote

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	"github.com/aws/aws-sdk-go-v2/credentials/endpointcreds"
	"github.com/aws/aws-sdk-go-v2/credentials/processcreds"
	"github.com/aws/aws-sdk-go-v2/credentials/ssocreds"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/logging"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/input"
	"github.com/dsmlog/dsm/internal/base/text"
)

const defaultRegion = "us-east-1"

// account is the user's AWS settings and credentials, found by the SDK's own chain.
//
// Linking the chain adds 3.5 MB, and to each start of dsm 48 page faults, 0.6 million instructions
// and about 0.25 ms of CPU. Its profile reader with just three of the providers costs 33 faults
// and as much CPU, so a chain built from its parts would gain little.
type account struct {
	// keys are the environment's, which come before all else.
	keys   aws.Credentials
	region string
	// server is empty for Amazon's.
	server  string
	profile string
	// roots are the authorities of AWS_CA_BUNDLE or the profile's ca_bundle, or nil.
	roots *x509.CertPool

	mu       sync.Mutex
	provider aws.CredentialsProvider
	// expired are the last credentials that a server has called so.
	expired aws.Credentials
}

// findAccount also gets the first credentials, so that a user who has none is told once.
func findAccount(ctx context.Context, getenv func(string) string) (*account, error) {
	a := &account{
		keys:    aws.Credentials{AccessKeyID: getenv("AWS_ACCESS_KEY_ID"), SecretAccessKey: getenv("AWS_SECRET_ACCESS_KEY"), SessionToken: getenv("AWS_SESSION_TOKEN")},
		profile: cmp.Or(getenv("AWS_PROFILE"), getenv("AWS_DEFAULT_PROFILE"), "default"),
	}
	if !a.keys.HasKeys() && a.keys.AccessKeyID+a.keys.SecretAccessKey != "" { // the chain would go on to some other identity
		return nil, fault.Invalid("S3 needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and only one is set").WithHint("set both, or for a profile or a role neither")
	}
	for _, file := range []string{
		cmp.Or(getenv("AWS_CONFIG_FILE"), config.DefaultSharedConfigFilename()),
		cmp.Or(getenv("AWS_SHARED_CREDENTIALS_FILE"), config.DefaultSharedCredentialsFilename()),
	} {
		if !a.keys.HasKeys() && startsWithMark(file) { // the SDK would pass over a profile in silence
			return nil, fault.Invalid("%s starts with a byte order mark, which the AWS tools cannot read", file).WithHint("save it as UTF-8 without one")
		}
	}
	found, err := a.load(ctx)
	if err != nil {
		return nil, a.explain(ctx, nil, err)
	}
	a.provider, a.region = found.Credentials, cmp.Or(getenv("AWS_REGION"), getenv("AWS_DEFAULT_REGION"), found.Region, defaultRegion)
	a.server = cmp.Or(getenv("AWS_ENDPOINT_URL_S3"), getenv("AWS_ENDPOINT_URL"), profilesServer(ctx, found))
	if client, ok := found.HTTPClient.(*awshttp.BuildableClient); ok {
		a.roots = client.GetTransport().TLSClientConfig.RootCAs
	}
	_, err = a.credentials(ctx)
	return a, err
}

func startsWithMark(file string) bool {
	if !disk.IsFile(file) { // a pipe can be read only once
		return false
	}
	start, _ := os.ReadFile(file) // the SDK takes one that cannot be read for empty
	return len(input.TrimMark(start)) < len(start) || len(start) > 0 && start[0] >= 0xfe
}

func (a *account) load(ctx context.Context) (found aws.Config, err error) {
	options := []func(*config.LoadOptions) error{
		config.WithDefaultRegion(defaultRegion), config.WithLogger(logging.Nop{}), config.WithRetryer(newRetryer),
		// So that none expires between signing a request and its arrival.
		config.WithCredentialsCacheOptions(func(o *aws.CredentialsCacheOptions) { o.ExpiryWindow = time.Minute }),
		config.WithAssumeRoleCredentialOptions(func(o *stscreds.AssumeRoleOptions) { redirectSTS(&o.Client, &found) }),
		config.WithWebIdentityRoleCredentialOptions(func(o *stscreds.WebIdentityRoleOptions) { redirectSTS(&o.Client, &found) }),
	}
	if !a.keys.HasKeys() {
		return config.LoadDefaultConfig(ctx, options...)
	}
	fixed := credentials.StaticCredentialsProvider{Value: a.keys}
	found, err = config.LoadDefaultConfig(ctx, append(options, config.WithCredentialsProvider(fixed))...)
	if err != nil { // the environment is enough, whatever state the profiles are in
		found = aws.Config{Credentials: fixed}
	}
	return found, nil
}

// generalSTS asks the server that is set for all services, unless STS has its own. The AWS CLI
// does so, but the SDK makes its chain before it reads that setting, and would send Amazon
// a token that is meant for another server.
type generalSTS struct {
	client   *sts.Client
	settings *aws.Config
}

func redirectSTS[Client any](client *Client, settings *aws.Config) {
	if made, ok := any(*client).(*sts.Client); ok { // the SDK also tries its options with no client
		*client = any(generalSTS{made, settings}).(Client)
	}
}

func (g generalSTS) server(o *sts.Options) {
	o.BaseEndpoint = cmp.Or(o.BaseEndpoint, g.settings.BaseEndpoint)
}

func (g generalSTS) AssumeRole(ctx context.Context, in *sts.AssumeRoleInput, options ...func(*sts.Options)) (*sts.AssumeRoleOutput, error) {
	return g.client.AssumeRole(ctx, in, append(options, g.server)...)
}

func (g generalSTS) AssumeRoleWithWebIdentity(ctx context.Context, in *sts.AssumeRoleWithWebIdentityInput, options ...func(*sts.Options)) (*sts.AssumeRoleWithWebIdentityOutput, error) {
	return g.client.AssumeRoleWithWebIdentity(ctx, in, append(options, g.server)...)
}

// newRetryer does not dial again, or a machine with no metadata service would wait seconds to learn so.
func newRetryer() aws.Retryer {
	return retry.NewStandard(func(o *retry.StandardOptions) {
		o.Retryables = slices.Insert(o.Retryables, 0, retry.IsErrorRetryable(retry.IsErrorRetryableFunc(func(err error) aws.Ternary {
			if failure, ok := errors.AsType[*net.OpError](err); ok && failure.Op == "dial" {
				return aws.FalseTernary
			}
			return aws.UnknownTernary
		})))
	})
}

// profilesServer follows the order of the SDK's S3 client, which is not linked in.
func profilesServer(ctx context.Context, found aws.Config) string {
	ignored, _, _ := config.GetIgnoreConfiguredEndpoints(ctx, found.ConfigSources) // neither lookup can fail
	for _, source := range found.ConfigSources {
		if profile, ok := source.(config.SharedConfig); ok && !ignored {
			forS3, _, _ := profile.GetServiceBaseEndpoint(ctx, "S3")
			return cmp.Or(forS3, profile.BaseEndpoint)
		}
	}
	return ""
}

// credentials are the same ones until they are about to expire.
func (a *account) credentials(ctx context.Context) (aws.Credentials, error) {
	a.mu.Lock()
	provider := a.provider
	a.mu.Unlock()
	limited, cancel := context.WithTimeout(ctx, 2*stallLimit)
	defer cancel()
	got, err := provider.Retrieve(limited)
	if err != nil {
		return got, a.explain(ctx, provider, err)
	}
	return got, nil
}

// renew reports whether there are other credentials than some that a server calls expired.
// It looks from the start, since those in a file give no time, and a login tool may have replaced them.
func (a *account) renew(ctx context.Context, expired aws.Credentials) bool {
	a.mu.Lock()
	if a.expired != expired {
		a.expired = expired
		if found, err := a.load(ctx); err == nil { // else the server's refusal stands
			a.provider = found.Credentials
		}
	}
	a.mu.Unlock()
	got, err := a.credentials(ctx)
	return err == nil && (got.AccessKeyID != expired.AccessKeyID || got.SessionToken != expired.SessionToken)
}

// explain hides the cause's identity: a missing token file must not pass for a missing object.
func (a *account) explain(ctx context.Context, provider aws.CredentialsProvider, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	_, isProcess := errors.AsType[*processcreds.ProviderError](err)
	_, needsCode := errors.AsType[config.AssumeRoleTokenProviderNotSetError](err)
	_, loggedOut := errors.AsType[*ssocreds.InvalidTokenError](err)
	absent, noProfile := errors.AsType[config.SharedConfigProfileNotExistError](err)
	switch cause := causeOf(err); {
	case aws.IsCredentialsProvider(provider, (*ec2rolecreds.Provider)(nil)):
		if strings.Contains(cause, "AWS_EC2_METADATA_DISABLED") {
			cause = "AWS_EC2_METADATA_DISABLED is set"
		}
		return fault.Invalid("no credentials for S3 are in the environment or in the profile %q, and no instance role gave any (%s)", a.profile, cause).
			WithHint("set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE")
	case isProcess && strings.Contains(err.Error(), "process output: "): // which follows, with its secrets
		return fault.Invalid("the credential_process of the AWS profile %q did not print valid JSON", a.profile)
	case needsCode:
		return fault.Invalid("the AWS profile %q needs an MFA code, which dsm does not ask for", a.profile).
			WithHint(`run: eval "$(aws configure export-credentials --format env)"`)
	case noProfile:
		return fault.Invalid("the AWS profile %q is not in the config or credentials file", absent.Profile).WithHint("see those that are with: aws configure list-profiles")
	case provider == nil:
		return fault.Invalid("reading the AWS settings, with the profile %q: %s", a.profile, cause)
	case loggedOut:
		return fault.Invalid("the single sign-on of the AWS profile %q has expired, or was never made", a.profile).WithHint("run: aws sso login --profile %s", text.Shell(a.profile))
	default:
		return fault.Invalid("getting credentials for S3: %s", cause)
	}
}

// causeOf cuts the SDK's layers of "failed to" from a message, and makes it safe to print.
func causeOf(err error) string {
	said := strings.TrimPrefix(err.Error(), "failed to refresh cached credentials, ")
	if call, ok := errors.AsType[*smithy.OperationError](err); ok {
		said = call.Err.Error()
		if refusal, ok := errors.AsType[smithy.APIError](err); ok {
			said = fmt.Sprintf("%s: %s", refusal.ErrorCode(), refusal.ErrorMessage())
		} else if failure, ok := errors.AsType[*net.OpError](err); ok {
			said = failure.Error()
		}
		said = fmt.Sprintf("%s %s: %s", call.ServiceID, call.OperationName, said)
	}
	return fmt.Sprintf("%.600s", text.Line(strings.Join(strings.Fields(said), " ")))
}

// sourceOf says where credentials came from, for a user who expected others.
func (a *account) sourceOf(c aws.Credentials) string {
	switch c.Source {
	case credentials.StaticCredentialsName, config.CredentialsSourceName:
		return "AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_SESSION_TOKEN"
	case stscreds.WebIdentityProviderName:
		return "a web identity"
	case endpointcreds.ProviderName:
		return "the container's role"
	case ec2rolecreds.ProviderName:
		return "the instance's role"
	}
	return fmt.Sprintf("the AWS profile %q", a.profile)
}
