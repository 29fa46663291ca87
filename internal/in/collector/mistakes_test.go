package collector_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/dsmlog/dsm/internal/testkit/collectortest"
)

func TestOrdinaryMistakesWorkOrNameTheirCause(t *testing.T) {
	c := collectortest.Start(t)
	const line = `{"shard":"sessions","content":1}`
	for _, want := range []struct {
		method, path, body string
		status             int
		reply              string
	}{
		{"POST", "//v1/batch", line, 200, `{"id"`},
		{"POST", "/v1/batch/", line, 200, `{"id"`},
		{"POST", "/v1/batch", "{\r\n \"shard\": \"sessions\",\r\n \"content\": [\n{}\n]\n}\n", 200, `{"id"`},
		{"POST", "/v1/batch", line + line, 200, "--data-binary"},
		{"POST", "/v1/batch", "[" + line + "]", 200, "on each line"},
		{"POST", "/v1/batch", "\x1f\x8b\x08", 400, "Content-Encoding"},
		{"GET", "/v1/batch", "", 404, "POST to"},
		{"POST", "/" + c.Token + "/v1/traces", "{}", 404, "OTEL_EXPORTER_OTLP_ENDPOINT"},
	} {
		got := c.Do(want.method, want.path, c.Token, strings.NewReader(want.body))
		if got.Status != want.status || !strings.Contains(got.Body, want.reply) || strings.Count(got.Body, "\n") != 1 {
			t.Errorf("%s %q: %+v", want.path, want.body, got)
		}
	}
	if log := c.Log(); !strings.Contains(log, `"status":404`) || strings.Contains(log, c.Token) {
		t.Errorf("the log is %s", log)
	}
	if got := c.Do(http.MethodGet, "/metrics", "", nil); !strings.Contains(got.Body, `{route="none",code="404"} 2`) {
		t.Errorf("the metrics are %s", got.Body)
	}
}

func TestTheHeaderNamesTheShardOfABatch(t *testing.T) {
	c := collectortest.Start(t)
	body := `{"content":1}` + "\n" + `{"op":"capture.intent","action":"a"}` + "\n" + `{"op":"session.start","shard":null}` + "\n" + `{"shard":"sessions","content":2}`
	got := c.Do(http.MethodPost, "/v1/batch", c.AddToken("shop", "orders", "sessions"), strings.NewReader(body), "Dsm-Shard", "orders")
	if strings.Count(got.Body, `{"id"`) != 4 || len(c.Records()) != 1 {
		t.Errorf("sessions has %d entries after %+v", len(c.Records()), got)
	}
	if got := c.Do(http.MethodPost, "/v1/batch", c.Token, strings.NewReader(`{"content":1}`), "Dsm-Shard", "orders"); !strings.Contains(got.Body, "not given the shard") {
		t.Errorf("got %+v", got)
	}
}
