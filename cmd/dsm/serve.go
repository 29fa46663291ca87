package main

import (
	"crypto/x509"
	"log/slog"
	"os"
	"runtime/debug"
	"time"

	"github.com/dsmlog/dsm/anchor"
	"github.com/dsmlog/dsm/internal/agent/redact"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/cli"
	"github.com/dsmlog/dsm/internal/format/tsa"
	"github.com/dsmlog/dsm/internal/in/collector"
)

type serveCmd struct {
	Listen           []string `default:"127.0.0.1:4318" placeholder:"ADDR" help:"HOST:PORT or unix:PATH. Port 0 picks a free one. Repeatable."`
	Open             bool     `help:"Also take requests with no token, as the agent \"anonymous\". Only on loopback."`
	TLSCert          string   `name:"tls-cert" and:"tls" placeholder:"FILE" help:"The certificate chain (PEM). It is read again when it changes."`
	TLSKey           string   `name:"tls-key" and:"tls" placeholder:"FILE" help:"Its private key (PEM)."`
	Plaintext        bool     `help:"Listen beyond loopback with no TLS, behind a proxy or in a network that encrypts."`
	MaxRequest       uint     `default:"32" placeholder:"MIB" help:"The largest request, before and after decompression."`
	SessionAttribute []string `placeholder:"NAME" help:"An OpenTelemetry attribute that names the session. Repeatable."`

	OTLPRedact    []string `name:"otlp-redact" placeholder:"REGEXP" help:"In spans and log records, also redact what this matches, or its groups if it has any. Repeatable."`
	OTLPRedactKey []string `name:"otlp-redact-key" placeholder:"NAME" help:"There, also redact the values under this name. Repeatable."`

	CheckpointEvery time.Duration `placeholder:"DURATION" help:"Make a checkpoint so often. It takes an anchor's or an admin's key."`
	WitnessPolicy   *string       `placeholder:"FILE" help:"Have this policy's witnesses cosign each one."`
	Timestamp       string        `placeholder:"URL" help:"Have this RFC 3161 authority date each one."`
	Roots           *string       `placeholder:"FILE" help:"Certificates (PEM) to which its tokens must chain. Default: the system's."`
	Push            []string      `placeholder:"URL" help:"Then push to this copy. Repeatable."`
	As              string        `placeholder:"AGENT" help:"Sign checkpoints with this agent's key."`
}

func (c *serveCmd) Help() string {
	return "It prints \"listening on URL\" for each address, logs JSON to stderr, and exits 0 on SIGTERM. See docs/collector.md."
}

func (c *serveCmd) Run(e *env) error {
	if c.MaxRequest < 1 || c.MaxRequest > 64 {
		return fault.Invalid("--max-request must be from 1 to 64")
	}
	schedule, err := c.schedule(e)
	if err != nil {
		return err
	}
	redactor, err := redact.New(redact.Rules{Keys: c.OTLPRedactKey, Patterns: c.OTLPRedact})
	if err != nil {
		return err
	}
	log, options := slog.New(slog.NewJSONHandler(e.Stderr, nil)), e.storeOptions(c.As)
	options.Notify = func(note string) { log.Warn("note", "text", note) }
	s, err := e.openWith(options)
	if err != nil {
		return err
	}
	server, err := collector.Listen(e.Context(), s, collector.Options{
		Listen: c.Listen, Open: c.Open, CertFile: c.TLSCert, KeyFile: c.TLSKey, Plaintext: c.Plaintext,
		MaxBytes: int(c.MaxRequest) << 20, SessionKeys: c.SessionAttribute, Redactor: redactor, Schedule: schedule, Log: log,
	})
	if err != nil {
		return err
	}
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(collector.MemoryGoal)
	}
	if os.Getenv("GOGC") == "" { // little of what a request allocates lives on, and the goal above still holds
		debug.SetGCPercent(300)
	}
	cli.CatchClosedPipe() // whoever reads the log may go away
	for _, url := range server.URLs() {
		e.Printf("listening on %s\n", text.Line(url))
	}
	return server.Serve(e.Context())
}

func (c *serveCmd) schedule(e *env) (sc collector.Schedule, err error) {
	sc.Every, sc.Push, sc.Timestamp.URL = c.CheckpointEvery, c.Push, c.Timestamp
	if sc.Witnesses, err = cli.ReadEvidence(e.Env, c.WitnessPolicy, anchor.ParsePolicy); err != nil {
		return sc, err
	}
	switch {
	case c.Timestamp == "" && c.Roots != nil:
		err = fault.Invalid("--roots needs --timestamp")
	case c.Timestamp != "" && c.Roots == nil:
		sc.Timestamp.Roots, err = x509.SystemCertPool()
	default:
		sc.Timestamp.Roots, err = cli.ReadEvidence(e.Env, c.Roots, tsa.ParseRoots)
	}
	return sc, err
}
