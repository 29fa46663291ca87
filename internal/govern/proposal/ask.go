package proposal

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/agent/redact"
	"github.com/dsmlog/dsm/internal/base/endpoint"
	"github.com/dsmlog/dsm/internal/base/fault"
)

const maxRetries = 10

// Endpoint is a server that speaks OpenAI's chat completions.
type Endpoint struct {
	BaseURL, Model string
	// Key is sent as a bearer token, and struck from whatever comes back.
	Key string
	// Timeout bounds each attempt.
	Timeout time.Duration
	Retries int
	// These two are left to the server if nil or zero: some models refuse any value.
	Temperature *float64
	MaxTokens   int
	// Notify is told of each retry.
	Notify func(string)

	scrub func(string) string
}

var errTokenLimitName = errors.New("the model wants max_completion_tokens")

// Ask has the endpoint answer a context, and names it as the context's provider.
// An error means that no answer came. An empty or cut-off answer is one.
func (e *Endpoint) Ask(ctx context.Context, c *Context) (*Answer, error) {
	base, err := e.check()
	if err != nil {
		return nil, err
	}
	prompt, err := c.Prompt()
	if err != nil {
		return nil, err
	}
	// A user name or a query may hold a credential.
	label := (&url.URL{Scheme: base.Scheme, Host: base.Host, Path: base.Path}).String()
	c.Provider = Provider{Kind: "openai_compatible", Name: base.Hostname(), Model: e.Model, Endpoint: e.scrub(label)}
	request := map[string]any{"model": e.Model, "messages": []map[string]string{{"role": "system", "content": instructions}, {"role": "user", "content": string(prompt)}}}
	if e.Temperature != nil {
		request["temperature"] = *e.Temperature
	}
	if e.MaxTokens > 0 {
		request["max_tokens"] = e.MaxTokens
	}
	answer, err := e.persist(ctx, base.JoinPath("chat/completions").String(), request)
	if err != nil && ctx.Err() == nil {
		return nil, fmt.Errorf("no answer from %s, so nothing was recorded: %s", c.Provider.Endpoint, e.scrub(err.Error()))
	}
	return answer, err
}

func (e *Endpoint) check() (*url.URL, error) {
	base, err := url.Parse(e.BaseURL)
	switch e.Key = strings.TrimSpace(e.Key); {
	case err != nil || base.Scheme != "http" && base.Scheme != "https" || base.Host == "":
		return nil, fault.Invalid("the base URL must start with http:// or https:// and name a host, as in http://localhost:11434/v1")
	case e.Retries < 0 || e.Retries > maxRetries:
		return nil, fault.Invalid("the number of retries must be from 0 to %d", maxRetries)
	case e.Timeout <= 0 || e.MaxTokens < 0:
		return nil, fault.Invalid("the time-out and the token limit must be more than zero")
	}
	base.Path, base.RawPath = strings.TrimSuffix(strings.TrimRight(base.Path, "/"), "/chat/completions"), ""
	e.findSecrets(base)
	return base, nil
}

// findSecrets notes the key and the URL's credentials, in each spelling that a
// server may echo. Local servers are often given a short word for a key, which is
// no secret and must not be struck from an answer.
func (e *Endpoint) findSecrets(base *url.URL) {
	const shortestSecret = 12
	password, _ := base.User.Password()
	secrets := []string{e.Key, password, base.User.Username()}
	for name, values := range base.Query() {
		if name != "api-version" {
			secrets = append(secrets, values...)
		}
	}
	var pairs []string
	for _, secret := range secrets {
		if len(secret) >= shortestSecret {
			for _, spelling := range []string{secret, strings.ReplaceAll(secret, "/", `\/`), url.QueryEscape(secret)} {
				pairs = append(pairs, spelling, redact.Mark)
			}
		}
	}
	e.scrub = strings.NewReplacer(pairs...).Replace
}

func (e *Endpoint) persist(ctx context.Context, target string, request map[string]any) (answer *Answer, err error) {
	notify := func(failure error, pause time.Duration) {
		e.Notify(e.scrub(fmt.Sprintf("%v; trying again in %s", failure, pause.Round(time.Millisecond))))
	}
	err = endpoint.Retry{Tries: 1 + e.Retries, Pause: 500 * time.Millisecond, Patience: time.Minute, Notify: notify}.Do(ctx, func() (err error) {
		if answer, err = e.attempt(ctx, target, request); errors.Is(err, errTokenLimitName) {
			request["max_completion_tokens"] = request["max_tokens"]
			delete(request, "max_tokens")
			answer, err = e.attempt(ctx, target, request)
		}
		return err
	})
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return answer, err
}

func (e *Endpoint) attempt(ctx context.Context, target string, request map[string]any) (*Answer, error) {
	body, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	post, err := http.NewRequestWithContext(ctx, http.MethodPost, target, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if post.Header.Set("Content-Type", "application/json"); e.Key != "" {
		post.Header.Set("Authorization", "Bearer "+e.Key)
	}
	// The context goes only where the user sent it.
	client := http.Client{Timeout: e.Timeout, CheckRedirect: endpoint.NoRedirect}
	response, err := client.Do(post)
	if err != nil {
		return nil, endpoint.Transient(cmp.Or(errors.Unwrap(err), err), nil) // unwrapped, since it quotes the URL
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(io.LimitReader(response.Body, MaxAnswer+1))
	switch {
	case response.StatusCode != http.StatusOK:
		return nil, e.refusal(response, reply, request["max_tokens"] != nil)
	case err != nil:
		return nil, endpoint.Transient(fmt.Errorf("the reply broke off: %w", err), nil)
	case len(reply) > MaxAnswer:
		return nil, fmt.Errorf("the reply is larger than the limit of %d bytes", MaxAnswer)
	}
	return e.read(reply)
}

// refusal sorts failures as OpenAI's own clients do.
func (e *Endpoint) refusal(response *http.Response, reply []byte, sentMaxTokens bool) error {
	var body struct {
		Error struct {
			Message, Param string
			Code           any
		}
	}
	_ = json.Unmarshal(reply, &body) // any other reply is quoted as it is
	reason := e.scrub(cmp.Or(body.Error.Message, strings.TrimSpace(string(reply)), "no reason given"))
	err := fmt.Errorf("HTTP %s: %.300s", response.Status, strings.Join(strings.Fields(reason), " ")) // no line of it may pass for ours
	switch code := response.StatusCode; {
	case code == http.StatusBadRequest && body.Error.Param == "max_tokens" && body.Error.Code == "unsupported_parameter" && sentMaxTokens:
		return errTokenLimitName
	case body.Error.Code == "insufficient_quota":
		return err
	case code == http.StatusRequestTimeout || code == http.StatusConflict || code == http.StatusTooManyRequests || code >= http.StatusInternalServerError:
		return endpoint.Transient(err, response.Header)
	}
	return err
}

func (e *Endpoint) read(reply []byte) (*Answer, error) {
	var completion struct {
		Choices []struct {
			Message      struct{ Content, Refusal string }
			FinishReason string `json:"finish_reason"`
		}
	}
	if err := json.Unmarshal(reply, &completion); err != nil || len(completion.Choices) == 0 {
		return nil, endpoint.Transient(fmt.Errorf("the reply is not a chat completion: %.100q", e.scrub(string(reply))), nil)
	}
	choice := completion.Choices[0]
	answer := answerFromText(e.scrub(cmp.Or(choice.Message.Content, choice.Message.Refusal)))
	for _, object := range answer.objects {
		if e.scrub(string(object)) != string(object) { // it was spelled with escapes
			return nil, errors.New("the answer repeats a credential in a form that cannot be struck out")
		}
	}
	if choice.Message.Refusal != "" {
		choice.FinishReason = "refusal"
	}
	if oneOf(choice.FinishReason, "length content_filter refusal") {
		answer.defects = append(answer.defects, Issue{Code: "incomplete_answer", Message: "the provider stopped early: " + choice.FinishReason})
	}
	return answer, nil
}
