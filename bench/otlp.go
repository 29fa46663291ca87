package main

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/dsmlog/dsm/internal/base/text"
)

func init() { register(suite{name: "otlp", title: "OTLP", run: runOTLP}) }

const (
	spansPerBatch = 512
	spansPerTrace = 4
	// entriesPerTrace are a prompt, two model calls, an intent, its result and the root.
	entriesPerTrace = 6
	exporters       = 4
	otlpRounds      = 3
)

// fileCollector is a Collector that writes each batch to a file before it answers.
const fileCollector = `
receivers: {otlp: {protocols: {http: {endpoint: %q}}}}
exporters: {file: {path: %q}}
service:
  telemetry: {metrics: {level: none}, logs: {level: error}}
  pipelines: {traces: {receivers: [otlp], exporters: [file]}}
`

func runOTLP(e *env, t *table) error {
	batches := spanBatches(max(e.n/10/spansPerBatch, 4*exporters))
	spans, size := len(batches)*spansPerBatch, 0
	for _, batch := range batches {
		size += len(batch)
	}
	corpus, err := e.corpus(e.n)
	if err != nil {
		return err
	}
	appended, err := diskBytes(corpus)
	if err != nil {
		return err
	}
	trials := []trial{e.receiveSpans(batches), func() (time.Duration, error) {
		r, err := e.filledRepo(e.n)
		return r.fill.wall, errors.Join(err, discard(r.dir))
	}}
	collector, missing := exec.LookPath("otelcol-contrib")
	if missing == nil {
		trials = append(trials, e.collectSpans(collector, batches))
	}
	times, err := medians(otlpRounds, trials...)
	if err != nil {
		return err
	}
	work, bytesGoal := fmt.Sprintf("OTLP spans, in batches of %d", spansPerBatch), atLeast(0.3)
	if missing == nil {
		t.add(work, rate(spans, times[0]), rate(spans, times[2]).of("OpenTelemetry Collector"), atLeast(0.5))
		t.note("The Collector has the OTLP receiver and the file exporter. It neither redacts, signs nor syncs.")
		bytesGoal = target{}
	} else {
		t.note("With `otelcol-contrib` on PATH, the OpenTelemetry Collector is the peer.")
	}
	t.add(work+", in bytes", byteRate(int64(size), times[0]), byteRate(appended, times[1]).of("`append --stdin`"), bytesGoal)
	t.note("%d exporters send %s spans of %d bytes on average, as protobuf over HTTP. Each trace is an agent's turn with two calls of a model and one of a tool.",
		exporters, text.Number(spans), size/spans)
	return nil
}

func (e *env) receiveSpans(batches [][]byte) trial {
	return func() (time.Duration, error) {
		r, repoErr := e.emptyRepo()
		dsm, binaryErr := e.binary()
		token, err := e.output(r.dsm("token", "add", "bench"))
		if err := errors.Join(repoErr, binaryErr, err); err != nil {
			return 0, err
		}
		elapsed, err := e.export(batches, strings.TrimSpace(token), func(address string) (*exec.Cmd, error) {
			cmd := exec.CommandContext(e.ctx, dsm, "serve", "--data-dir", r.dir, "--listen", address)
			cmd.Env = append(os.Environ(), "DSM_KEY_DIR="+e.keyDir)
			return cmd, nil
		})
		last := fmt.Sprintf("sessions@%d", len(batches)*spansPerBatch/spansPerTrace*entriesPerTrace-1)
		_, lost := e.run(r.dsm("rev-parse", last))
		return elapsed, errors.Join(err, lost, discard(r.dir))
	}
}

func (e *env) collectSpans(collector string, batches [][]byte) trial {
	return func() (time.Duration, error) {
		config, output := e.path("collector.yaml"), e.path("spans.json")
		elapsed, err := e.export(batches, "", func(address string) (*exec.Cmd, error) {
			return exec.CommandContext(e.ctx, collector, "--config", config), os.WriteFile(config, fmt.Appendf(nil, fileCollector, address, output), 0o600)
		})
		return elapsed, errors.Join(err, discard(output))
	}
}

// export starts a receiver on a free port, and times the sending of all batches to it.
func (e *env) export(batches [][]byte, token string, receiver func(address string) (*exec.Cmd, error)) (time.Duration, error) {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return 0, err
	}
	address := free.Addr().String()
	cmd, err := receiver(address)
	if err := errors.Join(err, free.Close()); err != nil {
		return 0, err
	}
	var log bytes.Buffer
	cmd.Stderr = &log
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: exporters}}
	post := func(batch []byte) error {
		request, err := http.NewRequestWithContext(e.ctx, http.MethodPost, "http://"+address+"/v1/traces", bytes.NewReader(batch))
		if err != nil {
			return err
		}
		request.Header = http.Header{"Content-Type": {"application/x-protobuf"}, "Authorization": {"Bearer " + token}}
		reply, err := client.Do(request)
		if err != nil {
			return err
		}
		body, err := io.ReadAll(reply.Body)
		if reply.StatusCode != http.StatusOK {
			err = fmt.Errorf("%s: %q", reply.Status, body)
		}
		return errors.Join(err, reply.Body.Close())
	}
	for start := time.Now(); errors.Is(post(nil), syscall.ECONNREFUSED) && time.Since(start) < time.Minute; {
		time.Sleep(20 * time.Millisecond)
	}
	elapsed, err := timed(func() error { return writeAll(batches, exporters, post) })
	client.CloseIdleConnections()
	if err = errors.Join(err, cmd.Process.Signal(syscall.SIGTERM), cmd.Wait()); err != nil {
		err = fmt.Errorf("%w\n%s", err, &log)
	}
	return elapsed, err
}

// spanBatches returns the same requests on every run, with spans in the GenAI conventions.
func spanBatches(count int) (batches [][]byte) {
	random := rand.New(rand.NewPCG(2, 2))
	words := func(n int) string {
		chosen := make([]string, n)
		for i := range chosen {
			chosen[i] = vocabulary[random.IntN(len(vocabulary))]
		}
		return strings.Join(chosen, " ")
	}
	message := func(role string, n int) string {
		return fmt.Sprintf(`{"role":%q,"parts":[{"type":"text","content":%q}]}`, role, words(n))
	}
	id := func() []byte { return binary.BigEndian.AppendUint64(nil, random.Uint64()) }
	at := time.Now().Add(-time.Hour)
	for range count {
		var spans []byte
		for turn := range spansPerBatch / spansPerTrace {
			trace, root, began := slices.Concat(id(), id()), id(), at
			span := func(name string, self, parent []byte, start time.Time, attributes ...[]byte) {
				at = at.Add(time.Millisecond)
				times := binary.LittleEndian.AppendUint64([]byte{7<<3 | 1}, uint64(start.UnixNano()))
				times = binary.LittleEndian.AppendUint64(append(times, 8<<3|1), uint64(at.UnixNano()))
				spans = append(spans, protoField(2, protoField(1, trace), protoField(2, self), protoField(4, parent), protoField(5, []byte(name)), times,
					textAttribute(9, "gen_ai.operation.name", name), textAttribute(9, "gen_ai.conversation.id", fmt.Sprint("chat-", len(batches), "-", turn/4)),
					slices.Concat(attributes...))...)
			}
			chat := func(input, output string) {
				span("chat", id(), root, at, textAttribute(9, "gen_ai.provider.name", "openai"), textAttribute(9, "gen_ai.request.model", "model-1"),
					textAttribute(9, "gen_ai.input.messages", "["+input+"]"), textAttribute(9, "gen_ai.output.messages", "["+output+"]"),
					countAttribute("gen_ai.usage.input_tokens", len(input)/4), countAttribute("gen_ai.usage.output_tokens", len(output)/4))
			}
			history, reply := message("system", 60)+","+message("user", 20), message("assistant", 20)
			chat(history, reply)
			span("execute_tool", id(), root, at, textAttribute(9, "gen_ai.tool.name", vocabulary[random.IntN(8)]),
				textAttribute(9, "gen_ai.tool.call.arguments", fmt.Sprintf(`{"query":%q}`, words(10))), textAttribute(9, "gen_ai.tool.call.result", words(60)))
			chat(history+","+reply+","+message("tool", 60), message("assistant", 40))
			span("invoke_agent", root, nil, began, textAttribute(9, "gen_ai.agent.name", "clerk"))
		}
		batches = append(batches, protoField(1, protoField(1, textAttribute(1, "service.name", "bench")), protoField(2, spans)))
	}
	return batches
}

// protoField encodes a string or a message.
func protoField(number byte, parts ...[]byte) []byte {
	data := slices.Concat(parts...)
	return append(binary.AppendUvarint([]byte{number<<3 | 2}, uint64(len(data))), data...)
}

func textAttribute(number byte, key, text string) []byte {
	return protoField(number, protoField(1, []byte(key)), protoField(2, protoField(1, []byte(text))))
}

func countAttribute(key string, n int) []byte {
	return protoField(9, protoField(1, []byte(key)), protoField(2, binary.AppendUvarint([]byte{3 << 3}, uint64(n))))
}
