package redact

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/dsmlog/dsm/internal/base/jsonx"
)

// Tokens are put together here, so that no scanner takes this file for a leak.
var (
	canary = "CANARY0123456789abcdefXYZ"
	jwt    = "eyJ" + "hbGciOiJIUzI1NiJ9." + "eyJzdWIiOiJDQU5BUlkifQ." + canary
)

// In each case «…» marks what must go. Everything else must stay.
var texts = []string{
	// Headers and URLs.
	"Authorization: Bearer «CANARY-1»\r\nHost: example.com",
	`curl -H "Authorization: Basic «Q0FOQVJZ»" -H 'Cookie: theme=dark; sid=«CANARY»' https://example.com`,
	`curl -H "X-Api-Key: «CANARY»" https://example.com`,
	"Set-Cookie: session=«CANARY»; Path=/; Max-Age=3600; HttpOnly",
	"sent Bearer «CANARY-1» twice",
	"postgres://app:«CAN@ARY»@db.example.com:5432/app",
	"postgres://ann:«k9/Xq2Lm»@db.example.com:5432/app redis://:«CANARY»@cache",
	"postgres://app:«Zq1x/SEC21@aa»@db/x mysql://app:«p@ss/w0rd»@db/x?user=a@b https://ann:«Zq/1@x»@example.com/a@b",
	"git+https://ann:«hunter2»@example.com/a/b@main mongodb://a.example:123,ann:«hunter3»@b.example/x",
	"https://example.com/?access_token=«CANARY»&page=2",
	"https://«" + canary + "»@example.com/a?v=1&sig=«" + canary + "»&X-Amz-Signature=«" + canary + "»&key=colour",
	"https://hooks.slack.com/services/«T0/B0/CANARY» to=a%3Faccess_token%3D«CANARY%2B»%26b",

	// Commands.
	"curl -u me:«CANARY» example.com && docker run -u 1000:1000 image",
	"export OPENAI_API_KEY=«CANARY»; run",
	"PGPASSWORD=«CANARY» psql",
	"--password «CANARY»\n--token «CANARY»",
	`login --password «CANARY» --api-key="«CAN ARY»" --token '«CANARY»' --verbose`,
	"aws configure set aws_secret_access_key «" + canary + "» && ls",
	"mysql -uroot -p«hunter2» app", "mysql -p'«a b c»' app", "sshpass -p «hunter2» ssh -p 2222 host",
	"docker login -u me -p «hunter2» && docker run -p 80:80 image", "docker exec db /usr/bin/mysqldump -p«hunter2» app",
	"redis-cli -a «CANARY» ping", "gh secret set DEPLOY --body «CANARY»", "gh secret set DEPLOY \\\n  -b \"«CANARY»\"",
	"kubectl create secret generic db --from-literal=url=«CANARY»", "openssl rsa -passin pass:«hunter2» -in key.pem",
	"echo «hunter2» | docker login --password-stdin", "echo 'root:«hunter2»' | chpasswd",
	`subprocess.run(["sshpass", "-p", "«hunter2»", "ssh", "-p", "22"])`,
	`psql -c "ALTER USER ann WITH PASSWORD '«CANARY»'"`, "CREATE USER ann IDENTIFIED BY '«CANARY»';",

	// Files of settings.
	"DB_PASSWORD=«CAN;A&RY»\nDB_HOST=localhost\n",
	"PASSWORD=\"«a\nb»\"\nNEXT=1\n",
	"STRIPE_KEY=«CANARY»\nGITHUB_PAT=«CANARY»\nDB_PASSWORD_PROD=«CANARY»\nPUBLIC_KEY=abc\nAPI Key: «CANARY»",
	"+DB_PASSWORD=«CAN;A&RY»\n    12\tpassword: «swordfish»\n     3→secret: «hunter2»\n- token: «CANARY-12»\n",
	"db:\n  password: «purple monkey dishwasher»\n  port: 5432\n",
	"a:\n  password: |\n    «CANARY»\n  port: 1",
	"env:\n- name: DB_PASSWORD\n  value: «CANARY»\n- name: PORT\n  value: 80\n",
	"data:\n  url: x\n  tls: «Q0FOQVJZ»\nkind: Secret\n---\nkind: ConfigMap\ndata:\n  mode: quick\n",
	"@@ -1 +1 @@\n-password = «hunter2»\n-api_key := \"«CANARY»\"\n-token = next()\n",
	`sql.Open("mysql", "app:«hunter2»@tcp(db:3306)/shop") <string name="api_key">«CANARY»</string>`,
	"[db]\npassword = «hunter2»\n",
	`<db:password>«CANARY»</db:password> <add key="ApiKey" value="«CANARY»"/> usage: <token> <b>file</b>`,
	"Server=db;Pwd=«CANARY»;Database=app", "Server=db;UID=ann;PWD=«k9Xq2Lm»",
	"db.example.com:5432:app:ann:«CANARY»\n*:*:*:ann:«swordfish»\n",
	"machine example.com login ann password «swordfish»\nmachine b\n  login bob\n  password «hunter2»\n",

	// A name on an earlier line, in a diff or a search.
	"@@ -1,4 +1,4 @@\n   - name: DB_PASSWORD\n-    value: «old-v4lue»\n+    value: «swordfish»\n   - name: PORT\n-    value: 80a1\n+    value: 81a1\n",
	"@@ -1,3 +1,3 @@\n secret: |\n-  «old-v4lue»\n+  «new-v4lue»\n-image: app2\n+image: app3\n",
	"@@ -7 +7 @@ secret: |\n-  «old-v4lue»\n+  «new-v4lue»\n@@ -20 +20 @@ images:\n+  - app-v3\n",
	"@@@ -1,2 -1,2 +1,2 @@@\n  - name: API_KEY\n-   value: «our-v4lue»\n -  value: «their-v4lue»\n++  value: «new-v4lue»\n",
	" variable \"db_password\" {\n-  default = \"«old-v4lue»\"\n+  default = \"«new-v4lue»\"\n }\n",
	" machine a\n   login ann\n-  password «swordfish»\n+  password «marlin»\n", " run --password \\\n-  «old-v4lue»\n+  «new-v4lue»\n",
	" {\"credentials\": {\n-  \"a\": \"«old-v4lue»\"\n+  \"a\": \"«new-v4lue»\"\n }}\n",
	"--- a/s\n+++ b/s\n@@ -1 +1 @@\n kind: Secret\n data:\n-  tls: «Q0FOQVJZ»\n+  tls: «TkVXT05F»\n--- a/c\n+++ b/c\n@@ -1 +1 @@\n data:\n+  mode: quick\n",
	" - name: DB_PASSWORD\n\x1b[31m-  value: «old-v4lue»\x1b[m\n\x1b[32m+\x1b[m\x1b[32m  value: «new-v4lue»\x1b[m\n",
	"- name: DB_PASSWORD\n<<<<<<< HEAD\n  value: «old-v4lue»\n=======\n  value: «new-v4lue»\n>>>>>>> topic\n",
	" - name: DB_PASSWORD\n-  value: «old-v4lue»\n\\ No newline at end of file\n+  value: «new-v4lue»\n",
	"@@ -1 +1 @@\n password:\n-  «old-v4lue»\n+  \"«new-v4lue»\"\n secret:\n+  name2:\n token:\n+  - item2\n",
	"1,2c1,2\n< password: |\n<   «old-v4lue»\n---\n> secret: |\n>   «new-v4lue»\n",
	"k8s.yml:2:  - name: DB_PASSWORD\nk8s.yml-3-    value: «swordfish»\n--\nk8s.yml:8:  - name: PORT\nk8s.yml-9-    value: http2\n",
	"a-1-b/my-2-app.yml-2-  - name: DB_PASSWORD\na-1-b/my-2-app.yml:3:    value: «v4lue-1»\n",
	"./k8s.yml:  - name: DB_PASSWORD\n./k8s.yml-    value: «v4lue-1»\nc.yml:7:password: «swordfish»\n",
	"4:secret: |\n5-  «v4lue-1»\n6-  «v4lue-2»\n7-image: app2\n", "     9\tsecret: |\n    10\t  «v4lue-1»\n    11\timage: app2\n",
	"7: - name: DB_PASSWORD\n8--  value: «old-v4lue»\n9-+  value: «new-v4lue»\n",
	"a.yml:3:secret: |\nb.go:4:    secret2go\na.yml:3:secret: |\na.yml:9:    secret4all\n",

	// A setting's name and then its value.
	"aws configure set aws_secret_access_key «wJal/made-up/K7» --profile ci; aws configure set region us-east-1",
	"npm config set //registry.example.org/:_authToken «swordfish» && npm set _auth '«v4lue 1»'",
	`git config --global github.token «v4lue-1»; gh config set -h example.com oauth_token «v4lue-2»; gcloud config set proxy/password «marlin»`,
	`heroku config:set API_KEY=«v4lue-1» -a app; netlify env:set API_KEY «v4lue-2»; dotnet user-secrets set "Db:Password" "«v4lue-3»"`,
	"pulumi config set --secret dbPassword «v4lue-1»; poetry config pypi-token.pypi \\\n  «v4lue-2»; set -gx API_TOKEN «marlin»; setx API_KEY «v4lue-3»",
	"git config credential.helper store; git config user.signingkey 3AA5C343; git config --get github.token 2>/dev/null; npm config set always-auth true",
	"aws configure set aws_secret_access_key $KEY; gh secret set API_KEY < key.txt; we set password rules; use config set password to change it",

	// A pattern is no secret, but what takes its place may be.
	`sed -i 's/API_KEY=.*/DEBUG=1/' .env; grep -c 'API_KEY=.*' .env; sed 's/^PASSWORD=.*//;s/a/b/'`,
	`grep -E '^API_KEY=.+|TOKEN=[A-Za-z0-9]{20,}|SECRET=sk-\S+' .env; grep -oP 'API_KEY=\K.*'; grep '^PASSWORD=$'; grep 'API_KEY="[^"]*"'`,
	`sed '/^API_KEY=.*/d;/^PASSWORD=/!d' .env; sed -n 's/^API_KEY=\(.*\)$/\1/p'; awk '/^API_KEY=/{print}'; sed 's/API_KEY=.*/API_KEY=***/'`,
	`sed 's/API_KEY=.*/API_KEY=«v4lue-1»/;s/a/b/' .env; sed -e 's|^#* *API_KEY=.*|API_KEY=«v4/lue+2»|g' -e "s#TOKEN=.*#TOKEN=$NEW#"`,
	`sed 's/password: .*/password: «swordfish»/'; sed 's/API_KEY=.*/API_KEY=«ab/cd\/e4»/'; sed 's/API_KEY=.*/API_KEY="«v4lue-1»"/'`,
	`sed 's/\(API_KEY=\).*/\1«v4lue-1»/'; sed '/^API_KEY=/s/=.*/=«v4lue-2»/'; perl -pi -e 's/(TOKEN=).*/${1}«v4lue-3»/'`,
	`sed -n p "/tmp"; docker run -e TOKEN=«ab/cd4» -e HOST=k8s:1 -e API_KEY=«ef:gh5»`, "sed -i \\\n  -e 's|TOKEN=.*|TOKEN=«v4lue-1»|' .env",
	`sed -E 's/^(API_KEY)=.*/\1=«v4lue-1»/;s/\(PORT\)=.*/\1=port80/'; grep -E 'PASSWORD=(foo|bar)' .env`,
	"PASSWORD=«.*k3Jd9xQ2»\nsed s/a/b/ f; API_KEY=«ab/cd/e4» ./run",

	// Source code.
	`{'password': '«CANARY»', 'user': 'ada'}`,
	`os.environ["API_TOKEN"] = "«CANARY-1»"`,
	`apiKey := "«CANARY»"`, `const apiKey string = "«CANARY»"`, `var password = []byte("«CANARY»")`,
	`const password: string = "«CANARY»"`, `api_key: Optional[str] = "«CANARY»"`, `char password[] = "«CANARY»";`,
	`os.getenv("API_TOKEN", "«CANARY-1»")`, `process.env.DB_PASSWORD || '«CANARY»'`, `${DB_PASSWORD:-«CANARY»}`,
	`Client(api_key=b'«CANARY»', password="""«CAN"ARY»""")`,
	`[('Authorization', 'Basic «CANARY»'), ('login', '--password', '«CANARY»')] h.set("X-Api-Key", "«CANARY-1»")`,
	`smtp.login("ann", "«hunter2»"); get(url, auth=("ann", "«CANARY»")); db.setPassword("«CANARY»")`,
	`{'credentials': {'type': 'oauth2x', 'a': '«CAN}ARY»', 'b': [1]}, 'cookies': [], 'n': 1}`,

	// Logs and prose.
	`log: {"secret":"«CAN\"ARY»","n":1}`,
	`log: {\"secret\":\"«CAN\\\"ARY»\",\"n\":1}`,
	`cut short: {"client_secret": "«CANARY»`,
	`{"a":1}` + "\n" + `{"value":"«CANARY»","name":"Cookie"}` + "\n" + `got {"credentials":{"a":"«CANARY»"},"cut":"sho`,
	"é😀 \x01 <&> token=«CANARY» é😀",
	"\x1b[32mpassword\x1b[0m=«CANARY» \x1b[31m«ghp_" + canary + "»\x1b[0m",
	"log in with password «hunter2»; sed -i 's/TOKEN=«CANARY-1»/TOKEN=«CANARY-2»/g' .env",
	"The password is «CANARY». The password for the database is «hunter2», my API key is «CANARY-1»",

	// Shapes.
	"key «sk-" + canary + "», «ghp_" + canary + "» and «xoxb-" + canary + "».",
	"id «AKIA" + "CANARY0123456789» x%20«hf_" + canary + `» a\n«glpat-` + canary + "»",
	"t «" + jwt + "».",
	"use «sb_" + "secret_Ab3dEf6hIj9kLm2nOp5qRs_8tuVwXyZ»",

	// A value goes from every place, in every spelling, but not from inside a word.
	"it was «hunter2», not xhunter2 or hunter22; PASSWORD=«hunter2»",
	"PASSWORD='«p@ss/w0rd»' gave ?q=«p%40ss%2Fw0rd»",
	"password: «swordfish»\nthe swordfish swims; input_value='«swordfish»'",
	"password: «q7Zx1-abcdefghijklmnopqrstuvwxyz-0123456789-ABCDEFGHIJ»\n[input_value='«q7Zx1-abcdefghijklmnopqr...z-0123456789-ABCDEFGHIJ»', input_type=str]",
	"password: «q7Zx1-abcdefghijklmnop»\n[input_value={'user': 'ada', 'note': '...«cdefghijklmnop»', 'n': 1}, input_type=dict]",
	"password: «q7Zx1-abcdefghijklmnop»\n[input_value=['«q7Zx1-abcdef»...and more'], input_type=list] [input_value='a long...remark']",
	"POSTGRES_PASSWORD=«postgres»\npostgres\n'postgres'",

	// Nothing here is a secret.
	"max_tokens=100 tokenizer: bpe next_page_token=abc PWD=/home/ada bypass=1 cd /tmp; PWD=/tmp",
	"self.token = token\nconnect(api_key=api_key, token=self.token)",
	"cat: /etc/passwd: Permission denied; date -u +%H:%M; hf_hub_download_with_retry_v2 sk-1234-fix-the-login-page",
	`fields = ["password", "email"]; allow = ["Authorization", "Content-Type"]`,
	"--- PASS: TestSomething (0.01s)",
	"token = read_token()\nif token == other: pass\nsecret::get",
	`TOKEN=$TOKEN API_KEY="${KEY}" PASSWORD="$(pass show db)" docker login --password-stdin --no-auth x`,
	"the bearer token is in scikit-learn-and-task-queues-2024 or npm_config_user_agent_name",
	"https://example.com:8080/a@b ssh://git@example.com/repo 12:30:00 main.go:1234:a:b:c",
	"v1:3f9a1c3f9a1c3f9a1c3f9a1c3f9a1c3f9a1c3f9a1c3f9a1c3f9a1c3f9a1c3f9a",
	"grep -i cookie: log.txt; rm calc.py", `grep "password: " log.txt; touch z; echo "b"`,
	"grep Authorization: log.txt; rm x", `grep 'token=' log.txt; touch z; echo 'b'`, "grep token= file1",
	"for _, token := range tokens {\nconst token = await getToken()\napi_key: Optional[str] = None\n    password: SecretStr\n",
	`{"next-auth": "^4.24.5", "cookie": "0.7.1", "node_modules/cookie": {"version": "0.7.1", "integrity": "sha512-` + canary + `"}}`,
	"permissions:\n  id-token: write\n  token: ${{ secrets.GITHUB_TOKEN }}\n", `fmt.Errorf("private key: %w", err)`,
	"auth: rewrite the session cookie: it expires too early", "git commit -m 'auth: fix the login loop'",
	"sort -u a:b; mkdir -p dir; ssh -p 2222 host; mysql -p app; git add -u src:x",
	"rm -f password backup2024; grep -rn API_KEY src/v2/handlers; kubectl get secret my-app-tls-7d9f8c6b5d-x2x9k",
	`gh pr create --title "secret handling" --body "details2"; gcloud secrets versions access 3 --secret=db-password`,
	"the password is base64-encoded; sed -i 's/password=old/password=new/' a.conf",
	"the password is wrong; pass the --password flag; password: the one to use",
	`export API_KEY="YOUR_API_KEY" TOKEN=your-github-token; data.subject_token = "***REDACTED***"; run --cookies [name] --auth [cyan]`,
	"[pypi]\npassword = self.password\nclient_secret: this.#auth.clientSecret || x\noption(\"--cookies\", \"cookies\")",
	`drop(["authorization", "cookie", "cookie2"]); use IsFirstPass 615c19d9e03d4be2049c10db0151edbc3b229246`,
	begin + "\nXXXX\nXXXX\n" + end,
	"golang.org/x/oauth2 v0.35.0 h1:Mv2mzuHuZuY2+bkyWXIHMfhNdJAdwW3FuWeCPYN5GVQ=",
}

// Here ‹…› marks a value that becomes a string.
var values = []string{
	`{"req":{"headers":[{"Authorization":"«Bearer CANARY-1»"}]}}`,
	`{ "pass\u0077ord" : ‹123456› , "apiKey":{"a":["«CANARY»"],"type":"header"}, "X-Auth-Token":"«CANARY»"}`,
	`{"token":"«CANARY»","token":"«CANARY»","secret":null,"auth":true,"password":""}`,
	`{"headers":[{"value":"«CANARY»","name":"Cookie"},{"name":"Accept","value":"*/*"}]}`,
	`[["authorization","«CANARY»"],["accept","*/*"],["reset the password","today"]]`,
	`{"argv":["curl","--password","«CANARY»","--token","--verbose","-u","me:«CANARY»"],"b":["sort","-u","a:b"]}`,
	`{"argv":["/usr/bin/mysql","-uroot","-p«hunter2»"],"b":["sshpass","-p","«CANARY»","ssh","-p","2222"],"c":["mkdir","-p","dir"]}`,
	`{"argv":["aws","configure","set","aws_secret_access_key","«marlin»"],"b":["git","config","--global","user.name","Ada"]}`,
	`{"command":"sed -i 's/API_KEY=.*/API_KEY=«v4lue-1»/' .env; grep -c 'API_KEY=.*' .env"}`,
	`{"raw":["Host","x","Authorization","«CANARY-1»"],"h":[["Cookie",["«CANARY»"]]],"p":{"Name":"/db/password","Value":"«CANARY»"}}`,
	`{"«sk-` + canary + `»":1}`,
	`{"kty":"EC","x":"` + canary + `","d":"«CANARY-1»"}`,
	`{"data":{"tls":"«Q0FOQVJZ»"},"kind":"Secret"}`,
	`{"old_string":"«CANARY-1»","originalFile":"API_TOKEN=«CANARY-1»\n"}`,
	`{"order":1234567890123456789,"s":"\udc00\ud800 \ud83d\ude00 \/ token=«CAN\u0041RY» \ud800"}`,
	"{\"s\":\"\xff token=«CANARY» \xfe\"}",
	`{"progressToken":7,"max_tokens":100,"author":"ada","key":"colour","value":"red","auth":"fix the login"}`,
	`{"properties":{"password":{"type":"string","description":"Your password","minLength":8}}}`,

	// In a command, a secret is one word or a part of one.
	`{"command":"TOKEN=«abc123»;rm\tx"}`,
	`{"command":"TOKEN=«abc123»;reboot"}`,
	"{\"command\":\"echo 'TOKEN=«abc123»'&0\x8b\xff\"}",
	`{"command":"TOKEN=«abc123»|sh\nls"}`,
	"{\"command\":\"PASSWORD=\\\"«abc123»`reboot`\\\" ls\"}",
	`{"command":"PASSWORD=«deploy2»; deploy2 --now"}`,
	`{"command":"password: «purple» monkey dishwasher"}`,
	`{"command":["bash","-lc","TOKEN=«abc123»;reboot"]}`,
	`{"command":"sh -c '\nTOKEN=«abc123»;reboot\n'"}`,
	`{"command":"bash <<EOF\nTOKEN=«abc123»;reboot\nEOF"}`,
	`{"command":"cat >.env <<'EOF'\nTOKEN=«abc;123»\nEOF\nls # TOKEN=«CANARY»"}`,
	`{"command":"ls\nTOKEN=«abc123»;reboot\nif ("}`,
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
	in, want, count := expand(`{"user_ssn":"«1»","dateOfBirth":"«2»","classn":3,"card":‹4111111111111111›,"note":"patient «Ada», ssn=«4»","token":"«abc»"}`)
	check(t, r, in, want, count)
	for _, bad := range []Rules{{Patterns: []string{"("}}, {Keys: []string{"--"}}, {Files: []string{"["}}, {Off: true, Keys: []string{"a"}}} {
		if _, err := New(bad); err == nil {
			t.Errorf("%+v was accepted", bad)
		}
	}
}

func TestWriterFindsASecretAtTheCut(t *testing.T) {
	in, want, count := expand(" --password «CANARY» " + begin + "\n«" + canary + "»\n" + end + " «" + jwt + "» ")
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

func TestEveryShapeIsFound(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	const hex = "0123456789abcdef"
	for _, sh := range shapes {
		rest := draw(rng, alphanumeric, max(32, sh.size-len(sh.prefix)))
		switch sh.prefix {
		case "AKIA", "ASIA", "ABIA", "ACCA", "A3T":
			rest = strings.ToUpper(rest[:minToken-len(sh.prefix)])
		case "eyJ":
			rest += "." + rest + "." + rest
		case "SK", "dapi":
			rest = draw(rng, hex, 32)
		case "pat":
			rest = rest[:14] + "." + draw(rng, hex, 64)
		case "4b1d", "LTAI":
			rest = rest[:sh.size-len(sh.prefix)]
		}
		check(t, Redactor{}, "use "+sh.prefix+rest+" now", "use "+Mark+" now", 1)
		name := "use " + sh.prefix + "_name_of_some_setting_or_other now"
		check(t, Redactor{}, name, name, 0)
	}
}

func TestASubstitutionInASecretStays(t *testing.T) {
	for _, wrapped := range []string{`%s`, `{"command":%q}`} {
		in, want := `PASSWORD="ab12$(rm -r x)cd34" ls`, `PASSWORD="`+Mark+`$(rm -r x)`+Mark+`" ls`
		if got, _ := (Redactor{}).Apply(fmt.Appendf(nil, wrapped, in)); string(got) != fmt.Sprintf(wrapped, want) {
			t.Errorf("got %s", got)
		}
	}
}

func TestACallsOwnArgumentIsSecretHoweverItLooks(t *testing.T) {
	in, want, count := expand(`{"password":"«the password»","secret":"«secret»","token":"«a»","otp":‹1234›,"pwd":{"$bytes":"«secret»"},"private_key":"/etc/key.pem"}`)
	check(t, Redactor{}, in, want, count)
}

func TestWriterRemembersASecret(t *testing.T) {
	in, want, count := expand("TOKEN=«CANARY-1»\n" + strings.Repeat("line\n", window/2) + "got «CANARY-1» and «hunter2»\n")
	var out bytes.Buffer
	w := Redactor{}.Learn([]byte(`{"password":"hunter2"}`)).NewWriter(&out)
	for part := range slices.Chunk([]byte(in), 32<<10) {
		_, _ = w.Write(part)
	}
	if err := w.Flush(); err != nil || out.String() != want || w.Count != count {
		t.Errorf("%d secrets, %v: …%s", w.Count, err, out.Bytes()[out.Len()-50:])
	}
}

func TestWithEnvironment(t *testing.T) {
	r := Redactor{}.WithEnvironment([]string{
		"HOOK_SECRET=zq81hhs72kkdpa99", "DB_PASSWORD=swordfish", "DATABASE_URL=postgres://ann:hunter22@db/app", "SHORT_TOKEN=abc1234",
		"PWD=/home/ann/work", "SSH_KEY=/home/ann/.ssh/id", "USE_AUTH=disabled", "PGPASSWORD=postgres", "EDITOR=emacsclient", "ODD",
	})
	in, want, count := expand("«zq81hhs72kkdpa99» «swordfish» «hunter22» abc1234 /home/ann/work /home/ann/.ssh/id disabled postgres emacsclient")
	check(t, r, in, want, count)
	check(t, Redactor{off: true}.WithEnvironment([]string{"A_SECRET=zq81hhs72kkdpa99"}), in, in, 0)
}

// Each input is a short text over and over, which a scanner that starts afresh at each
// would read in square time.
func TestHostileTextTakesLinearTime(t *testing.T) {
	units := []string{
		"token=", "password: a ", `password="`, `password=\"`, `password="""`, "a://a:", "mysql -p", "--token ", "sk-", "eyJ.", "-sk-a", "Cookie: a=",
		"secrets=['a'", "<token>", "password is ", "Bearer ", "password: |\n ", "data:\n ", `{"a":`, `["`, "h:5432:a:b:", "TOKEN=$(", "%3D", "\x1b[",
		"config set a.token ", "set -a ", "sed s/TOKEN=/", "sed 's/a/TOKEN=", "a.b:1:token: |\n", "\n+secret: |\n+ ", "@@", "a://a:1,",
		begin + "\n", canary + "\n", `\`, "echo a | ", `login("a", `, "TOKEN=a1b2c3.a1b2c3.", "password = a", "password='a',", "https://a.webhook.office.com/",
	}
	r := Redactor{}.Learn([]byte("TOKEN=" + strings.Repeat("a1b2c3.", 500) + "x"))
	for _, unit := range append(units, "a1b2c3.") {
		cost := func(size, times int) time.Duration {
			text, start := bytes.Repeat([]byte(unit), size/len(unit)), time.Now()
			for range times {
				r.Apply(text)
				r.Apply(append(jsonx.Quote([]byte(`{"command":`), text), '}'))
			}
			return time.Since(start)
		}
		// Both sides take about as long, so a busy machine slows them alike.
		for tries := 1; ; tries++ {
			whole := cost(128<<10, 1)
			if whole < time.Second/2 {
				break
			} else if parts := cost(8<<10, 16); whole < 6*parts {
				break
			} else if tries == 3 {
				t.Fatalf("%q: %v for 128 KiB, and %v for that in 16 parts", unit, whole, parts)
			}
		}
	}
}

func FuzzApply(f *testing.F) {
	for _, marked := range append(values, texts...) {
		in, _, _ := expand(marked)
		f.Add([]byte(in))
	}
	for _, layout := range layouts {
		f.Add([]byte(layout(keyLines(f)["ed25519"])))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		out, n := Redactor{}.Apply(data)
		if n == 0 && !bytes.Equal(out, data) {
			t.Fatalf("changed to %q without saying so", out)
		}
		if json.Valid(data) && !json.Valid(out) {
			t.Fatalf("no longer JSON: %s", out)
		}
		call := append(jsonx.Quote([]byte(`{"command":`), bytes.ToValidUTF8(data, nil)), '}')
		if out, _ = (Redactor{}).Learn(data).Apply(call); !json.Valid(out) {
			t.Fatalf("no longer JSON: %s", out)
		}
	})
}
