package redact

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	"github.com/dsmlog/dsm/internal/jsonx"
)

// Tokens are put together here, so that no scanner takes this file for a leak.
var (
	random = "CANARY0123456789abcdefXYZ"
	jwt    = "eyJ" + "hbGciOiJIUzI1NiJ9." + "eyJzdWIiOiJDQU5BUlkifQ." + random
	pem    = "-----BEGIN RSA " + "PRIVATE KEY-----"
)

// In each case «…» marks what must go. Everything else must stay.
var texts = []string{
	"Authorization: «Bearer CANARY-1»\r\nHost: example.com",
	`curl -H "Authorization: «Basic Q0FOQVJZ»" -H 'Cookie: «a=1; b=2»' https://example.com`,
	`curl -H "X-Api-Key: «CANARY»" https://example.com`,
	"sent Bearer «CANARY-1» twice",
	"curl -u «me:CANARY» example.com && docker run -u 1000:1000 image",
	"postgres://app:«CAN@ARY»@db.example.com:5432/app",
	"https://example.com/?access_token=«CANARY»&page=2",
	"export OPENAI_API_KEY=«CANARY»; run",
	"DB_PASSWORD=«CAN;A&RY»\nDB_HOST=localhost\n",
	"--password «CANARY»\n--token «CANARY»",
	"PGPASSWORD=«CANARY» psql",
	"db:\n  password: «correct horse battery»\n  port: 5432\n",
	`login --password «CANARY» --api-key="«CAN ARY»" --token '«CANARY»' --verbose`,
	`{'password': '«CANARY»', 'user': 'ada'}`,
	`log: {"secret":"«CAN\"ARY»","n":1}`,
	`log: {\"secret\":\"«CAN\\\"ARY»\",\"n\":1}`,
	`cut short: {"client_secret": "«CANARY»`,
	`os.environ["API_TOKEN"] = "«CANARY»"`,
	`apiKey := "«CANARY»"`,
	"Server=db;Pwd=«CANARY»;Database=app",
	"key «sk-" + random + "», «ghp_" + random + "» and «xoxb-" + random + "».",
	"id «AKIA" + "CANARY0123456789» x%20«hf_" + random + `» a\n«glpat-` + random + "»",
	"t «" + jwt + "».",
	pem + "«\nMIIB" + random + "\n" + random + "==\n»-----END RSA " + "PRIVATE KEY-----\nrest",
	pem + "«\nMIIB" + random + "\n»... (cut)",
	"é😀 \x01 <&> token=«CANARY» é😀",
	"+DB_PASSWORD=«CAN;A&RY»\n    12\tpassword: «correct horse»\n- token: «a b»\n",
	"a:\n  password: |\n    «CAN\n    ARY»\n  port: 1",
	"env:\n- name: DB_PASSWORD\n  value: «CANARY»\n- name: PORT\n  value: 80\n",
	`<db:password>«CANARY»</db:password> <add key="ApiKey" value="«CANARY»"/> usage: <token> <b>file</b>`,
	"aws configure set aws_secret_access_key «" + random + "» && ls",
	"https://«" + random + "»@example.com/a?v=1&sig=«" + random + "»&X-Amz-Signature=«" + random + "»&key=colour",
	"https://hooks.slack.com/services/«T0/B0/CANARY» to=a%3Faccess_token%3D«CANARY%2B»%26b",
	"\x1b[32mpassword\x1b[0m=«CANARY» \x1b[31m«ghp_" + random + "»\x1b[0m",
	"STRIPE_KEY=«CANARY»\nGITHUB_PAT=«CANARY»\nDB_PASSWORD_PROD=«CANARY»\nPUBLIC_KEY=abc\nAPI Key: «CANARY»",
	`Client(api_key=b'«CANARY»', password="""«CAN"ARY»""")`,
	`[('Authorization', '«Basic CANARY»'), ('login', '--password', '«CANARY»')] h.set("X-Api-Key", "«CANARY-1»")`,
	`{'credentials': {«'a': 'CAN}ARY', 'b': [1]»}, 'cookies': [], 'n': 1} , "secrets": [«"CANARY"»], "n": 2}`,
	`const password: string = "«CANARY»"; curl --user=«me:CANARY»`,
	`{"a":1}` + "\n" + `{"value":"«CANARY»","name":"Cookie"}` + "\n" + `got {"credentials":‹{"a":"CANARY"}›,"cut":"sho`,

	"max_tokens=100 tokenizer: bpe next_page_token=abc PWD=/home/ada bypass=1",
	"self.token = token\nconnect(api_key=api_key, token=self.token)",
	"cat: /etc/passwd: Permission denied; date -u +%H:%M; hf_hub_download_with_retry_v2 sk-1234-fix-the-login-page",
	`fields = ["password", "email"]; allow = ["Authorization", "Content-Type"]`,
	"--- PASS: TestSomething (0.01s)",
	"token = read_token()\nif token == other: pass\nsecret::get",
	`TOKEN=$TOKEN API_KEY="${KEY}" PASSWORD="$(pass show db)" docker login --password-stdin --no-auth x`,
	"the bearer token is in scikit-learn-and-task-queues-2024 or npm_config_user_agent_name",
	"https://example.com:8080/a@b ssh://git@example.com/repo 12:30:00",
	"v1:3f9a1c3f9a1c3f9a1c3f9a1c3f9a1c3f9a1c3f9a1c3f9a1c3f9a1c3f9a1c3f9a",
}

// Here ‹…› marks a value that becomes a string.
var values = []string{
	`{"req":{"headers":[{"Authorization":"«Bearer CANARY-1»"}]}}`,
	`{ "pass\u0077ord" : ‹123456› , "apiKey":‹{"a":["CANARY"]}›, "X-Auth-Token":"«CANARY»"}`,
	`{"token":"«a»","token":"«b»","secret":null,"auth":true,"password":""}`,
	`{"headers":[{"value":"«CANARY»","name":"Cookie"},{"name":"Accept","value":"*/*"}]}`,
	`[["authorization","«CANARY»"],["accept","*/*"],["reset the password","today"]]`,
	`{"argv":["login","--password","«CANARY»","--token","--verbose","-u","«me:CANARY»"]}`,
	`{"raw":["Host","x","Authorization","«CANARY-1»"],"h":[["Cookie",‹["CANARY"]›]],"p":{"Name":"/db/password","Value":"«CANARY»"}}`,
	`{"«sk-` + random + `»":1}`,
	`{"order":1234567890123456789,"s":"\udc00\ud800 \ud83d\ude00 \/ token=«CAN\u0041RY» \ud800"}`,
	"{\"s\":\"\xff token=«CANARY» \xfe\"}",
	`{"progressToken":7,"max_tokens":100,"author":"ada","key":"colour","value":"red"}`,
}

func expand(marked string) (in, want string, count int) {
	in = strings.NewReplacer("«", "", "»", "", "‹", "", "›", "").Replace(marked)
	for _, m := range [][3]string{{"«", "»", Mark}, {"‹", "›", `"` + Mark + `"`}} {
		for strings.Contains(marked, m[0]) {
			before, rest, _ := strings.Cut(marked, m[0])
			_, after, _ := strings.Cut(rest, m[1])
			marked, count = before+m[2]+after, count+1
		}
	}
	return in, marked, count
}

func check(t *testing.T, r Redactor, in, want string, count int) {
	t.Helper()
	given := []byte(in)
	if got, n := r.Apply(given); string(got) != want || n != count {
		t.Errorf("%s\n got %d: %s\nwant %d: %s", in, n, got, count, want)
	}
	if string(given) != in {
		t.Errorf("the input became %s", given)
	}
}

func TestSecretsGoWhereverTheyStand(t *testing.T) {
	wrap := func(text string) string { return `{"v":[` + string(jsonx.Quote(nil, text)) + `]}` }
	for _, marked := range append(values, texts...) {
		in, want, count := expand(marked)
		check(t, Redactor{}, in, want, count)
		check(t, Redactor{}, want, want, 0)
		check(t, Redactor{off: true}, in, in, 0)
		for range 3 {
			if !strings.Contains(marked, "\xff") {
				in, want = wrap(in), wrap(want)
				check(t, Redactor{}, in, want, count)
			}
		}
	}
}

func TestUserRules(t *testing.T) {
	r, err := New(Rules{Keys: []string{"SSN", "date-of-birth"}, Patterns: []string{`\b\d{16}\b`, `patient (\w+)`, `x*`}})
	if err != nil {
		t.Fatal(err)
	}
	in, want, count := expand(`{"user_ssn":"«1»","dateOfBirth":"«2»","classn":3,"card":‹4111111111111111›,"note":"patient «Ada», ssn=«4»","token":"«5»"}`)
	check(t, r, in, want, count)
	for _, bad := range []Rules{{Patterns: []string{"("}}, {Keys: []string{"--"}}, {Off: true, Keys: []string{"a"}}} {
		if _, err := New(bad); err == nil {
			t.Errorf("%+v was accepted", bad)
		}
	}
}

func TestWriterFindsASecretAtTheCut(t *testing.T) {
	in, want, count := expand(" --password «CANARY» " + pem + "«\n" + random + "\n»-----END «" + jwt + "» ")
	for shift := 0; shift <= len(in); shift += 7 {
		before, after := strings.Repeat(" ", window-overlap-shift), strings.Repeat(" ", 2*overlap)
		var out bytes.Buffer
		w := Redactor{}.NewWriter(&out)
		all := []byte(before + in + after)
		_, _ = w.Write(all[:window])
		_, _ = w.Write(all[window:])
		if err := w.Flush(); err != nil || out.String() != before+want+after || w.Count != count {
			t.Fatalf("shift %d: %d secrets, %v: %s", shift, w.Count, err, bytes.TrimSpace(out.Bytes()))
		}
	}
}

func FuzzApply(f *testing.F) {
	for _, marked := range append(values, texts...) {
		in, _, _ := expand(marked)
		f.Add([]byte(in))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		out, n := Redactor{}.Apply(data)
		if n == 0 && !bytes.Equal(out, data) {
			t.Fatalf("changed to %q without saying so", out)
		}
		if json.Valid(data) && !json.Valid(out) {
			t.Fatalf("no longer JSON: %s", out)
		}
	})
}
