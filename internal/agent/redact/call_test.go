package redact

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func project(t testing.TB, files map[string]string) string {
	dir := t.TempDir()
	for name, content := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

// checkCall checks a call's arguments and its result, both marked.
func checkCall(t *testing.T, r Redactor, dir, args, result string) {
	t.Helper()
	in, _, _ := expand(args)
	r = r.ForCall(dir, []byte(in))
	for _, marked := range []string{args, result} {
		in, want, _ := expand(marked)
		if got, _ := r.Apply([]byte(in)); string(got) != want {
			t.Errorf("%s\n got %s\nwant %s", in, got, want)
		}
	}
}

func TestAnEditHoldsBareSecrets(t *testing.T) {
	for _, c := range []struct{ file, before, after, args string }{
		{".env", "PORT=80\nAPI_TOKEN=old-v4lue\n", "PORT=80\nAPI_TOKEN=new-v4lue\n", `{"file_path":".env","old_string":"«old-v4lue»","new_string":"«new-v4lue»"}`},
		{".env", "PASSWORD=tiger\n", "PASSWORD=lion\n", `{"file_path":".env","edits":[{"old_string":"«tiger»","new_string":"«lion»"}]}`},
		{".env", "PORT=8080\nTOKEN=v4lue-1\n", "PORT=9090\nTOKEN=v4lue-1\n", `{"file_path":".env","old_string":"8080","new_string":"9090"}`},
		{".env", "TOKEN=changeme\n", "TOKEN=n3w-value\n", `{"file_path":".env","old_string":"changeme","new_string":"«n3w-value»"}`},
		{"a/b.py", `key = 1; api_key = "x9-first-half"`, `key = 1; api_key = "x9-other-half"`, `{"path":"a/b.py","edits":[{"oldText":"«first»","newText":"«other»"}]}`},
		{"b.py", "def f(token):\n  return token1\n", "def f(token):\n  return token2\n", `{"file_path":"b.py","old_string":"token1","new_string":"token2"}`},
		{
			"app.yml", "password: |\n  old-v4lue\n", "password: |\n  new-v4lue\n",
			`{"command":"*** Begin Patch\n*** Update File: app.yml\n@@\n-  «old-v4lue»\n+  «new-v4lue»\n*** End Patch\n"}`,
		},
	} {
		for _, content := range []string{c.before, c.after} {
			checkCall(t, Redactor{}, project(t, map[string]string{c.file: content}), c.args, c.args)
		}
	}
}

func TestAFailedEditHoldsBareSecrets(t *testing.T) {
	dir := project(t, map[string]string{".env": "PORT=8080\nAPI_TOKEN=v4lue-1\n", "auth.kt": "fun main() {}\n"})
	for args, result := range map[string]string{
		`{"file_path":".env","old_string":"«stale-v4lue»","new_string":"«new-v4lue==»"}`:     `{"error":"Not found.\nString: «stale-v4lue»"}`,
		`{"file_path":"no/.env","old_string":"«swordfish»\n","new_string":"'«tiger»'"}`:      `{"error":"String: «swordfish»"}`,
		`{"file_path":".env","old_string":"8080","new_string":"«q7Zx1kP9vB3nW8xT2»"}`:        `{}`,
		`{"file_path":".env","old_string":"S3_HOST","new_string":"LOG=debug2\n3000\n#note"}`: `{}`,
		`{"file_path":".env","old_string":"localhost","new_string":"https://example.com"}`:   `{}`,
		`{"file_path":"auth.kt","old_string":"getUser2","new_string":"fetchUser"}`:           `{}`,
	} {
		checkCall(t, Redactor{}, dir, args, result)
	}
}

func TestAProjectsSecretsGoFromEveryCall(t *testing.T) {
	outer := project(t, map[string]string{
		".env": "API_KEY=0uter-v4lue\n", "loose/x": "", "shop2024/.git": "", "shop2024/app/src/x": "",
		"shop2024/.env": "API_KEY=q7Zx1kP9vB3nW8xT2\nDATABASE_URL=postgres://ann:hunter2024@db/app\nREGION=us-east-1a\nPASSWORD=swordfish\n" +
			"STORAGE_KEY=app-state-v2\nDB_USER=shopuser1\nDB_PASSWORD=shopuser1\nSECRET=shop2024\nPIN_SECRET=20240101\nTOKEN=sha256\n",
		"shop2024/app/.env.local": "export TOKEN='Inner-v4lue'\n", "shop2024/.env.example": "TOKEN=Sample-v4lue\n",
	})
	root := filepath.Join(outer, "shop2024")
	const ordinary = "\nswordfish\nus-east-1a app-state-v2 shopuser1 shop2024 20240101 sha256 Sample-v4lue 0uter-v4lue"
	checkCall(t, Redactor{}, root, `{"command":"./deploy «q7Zx1kP9vB3nW8xT2» Inner-v4lue"}`, "«hunter2024»"+ordinary)
	checkCall(t, Redactor{}, root, `{"command":"cd app && ./deploy «Inner-v4lue»"}`, ordinary)
	checkCall(t, Redactor{}, filepath.Join(outer, "loose"), `{"command":"ls"}`, ordinary)
	t.Chdir(filepath.Join(root, "app", "src"))
	checkCall(t, Redactor{}, ".", `{"argv":["deploy","«q7Zx1kP9vB3nW8xT2»","«Inner-v4lue»"]}`, ordinary)
	checkCall(t, Redactor{}, "", `{"argv":["deploy","q7Zx1kP9vB3nW8xT2"]}`, ordinary)
}

func BenchmarkForCall(b *testing.B) {
	env := strings.Repeat("LOG_LEVEL=debug\nAPI_KEY=q7Zx1kP9vB3nW8xT2\nDATABASE_URL=postgres://ann:hunter2024@db/app\n", 10)
	dir := filepath.Join(project(b, map[string]string{".git": "", ".env": env, "app/x": ""}), "app")
	for b.Loop() {
		Redactor{}.ForCall(dir, []byte(`{"command":"ls"}`))
	}
}

func TestACommandPrintsABareSecret(t *testing.T) {
	key := keyLines(t)["rsa"]
	dir := project(t, map[string]string{
		".env": "PORT=8080\nAPI_TOKEN=v4lue-1\nPASSWORD=swordfish\n", "app/.env.local": "TOKEN=v4lue-2\n", "token.txt": "v4lue-3\n",
		"notes.txt": "TOKEN=v4lue-4\n", "server.pem": strings.Join(key, "\n"), "credentials/x": "",
	})
	for args, result := range map[string]string{
		`{"command":"grep API_TOKEN .env | cut -d= -f2"}`:     `{"stdout":"8080\n«v4lue-1»\n«swordfish»\nv4lue-2"}`,
		`{"argv":["sh","-c","cd app && . ./.env.local"]}`:     "«v4lue-2» v4lue-1",
		`{"command":["cat",".env*"],"workdir":"app"}`:         "«v4lue-2»",
		`{"command":"cat <token.txt notes.txt credentials"}`:  "«v4lue-3» v4lue-4",
		`{"command":"sed -n 5p server.pem"}`:                  "«" + key[4] + "»",
		`{"file_path":` + asJSON(dir+"/server.pem") + `}`:     "5→«" + key[4] + "»",
		`{"command":"cat missing/.env /dev/zero/.env ~/.no"}`: "v4lue-1",
	} {
		checkCall(t, Redactor{}, dir, args, result)
	}
	t.Chdir(dir)
	checkCall(t, Redactor{}, "", `{"command":"cat .env"}`, "v4lue-1")
}

func TestAFileIsKeptOutByItsName(t *testing.T) {
	r := must(New(Rules{Files: []string{"*.csv", "private"}}))
	dir := project(t, map[string]string{"a/patients.csv": "name,illness\nAda Lovelace,flu\n", "private/a/b.txt": "Ada\n", "open.txt": "Ada\n"})
	for args, result := range map[string]string{
		`{"file_path":"a/patients.csv"}`:                                      `{"type":"text","file":{"content":"«Ada»","numLines":1},"x":"2:«Ada Lovelace,flu»"}`,
		`{"file_path":"new.csv","content":"«Bob,1»"}`:                         `"«Bob»"`,
		`{"file_path":"private/a/b.txt","old_string":"«a»","new_string":""}`:  `{"structuredPatch":[{"oldStart":1,"lines":["«-Ada»"]}]}`,
		`{"command":"cut -d, -f2 a/patients.csv; rm x"}`:                      `{"stdout":"«flu»","stderr":"","exit_code":0}`,
		`{"command":"cat > b.csv <<EOF\n«Bob Smith,measles»\nEOF\nrm x"}`:     `«anything»`,
		`{"command":"cat open.txt"}`:                                          `{"stdout":"Ada"}`,
		`"*** Begin Patch\n*** Add File: open.txt\n+Bob,1\n*** End Patch"`:    `{"output":"Done"}`,
		`{"input":"*** Begin Patch\n*** Add File: c.csv\n+«Bob,1»\n*** End"}`: `{}`,
	} {
		checkCall(t, r, dir, args, result)
	}
	var out bytes.Buffer
	w := r.ForCall(dir, []byte(`{"argv":["cat","a/patients.csv"]}`)).NewWriter(&out)
	_, _ = w.Write([]byte("one"))
	_, _ = w.Write([]byte("two"))
	if err := w.Flush(); err != nil || out.String() != Mark || w.Count != 1 {
		t.Errorf("%d, %v: %s", w.Count, err, &out)
	}
}
