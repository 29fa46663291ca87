package worktree_test

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/agent/redact"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/in/worktree"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/repo"
	"github.com/dsmlog/dsm/seal"
)

func sum(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }

func TestEveryKindOfFileComesBack(t *testing.T) {
	r := newRig(t, `printf 'a\r\nb\r\n' >crlf; printf 'a\nb' >bare; seq 20 >moved; seq 30 60 >edited; echo x >gone; echo x >tool
		ln -s gone link; echo y >was-file; mkdir folder; echo z >folder/in; : >empty; printf '\0\1' >blob; echo 1 >left; echo 2 >right`)
	r.sh("echo dirty >>tool; echo untracked >loose")
	start := r.tree(r.dir)
	r.edit("crlf", "b", "\tc")
	if c := r.expect("crlf -b\r +\tc\r")[0]; c.Before.Sum != sum("a\r\nb\r\n") || c.After.Sum != sum("a\r\n\tc\r\n") {
		t.Errorf("the hashes are those of %+v", c)
	}
	r.run("echo c >>bare; rm gone empty; chmod +x tool; ln -sfn bare link; : >nothing; echo more >>loose")
	r.expect("empty", "gone -x", "bare -b +bc", "link -gone +bare", "loose +more", "nothing", "tool")
	r.run("mv moved there; mv blob blob2; sed s/45/x/ edited >edited2; rm edited")
	r.expect("blob blob2", "edited edited2 -45 +x", "moved there")
	r.run("rm -r was-file folder; ln -s bare was-file; echo file >folder")
	r.expect("folder/in -z", "folder +file", "was-file -y", "was-file +bare")
	r.run("mv left held")
	r.run("mv right left")
	r.run("mv held right; echo again >moved")
	r.run(`for name in 'a b' $'tab\tline\n' 'é"\' ':(x)' -rf $'caf\351' '*'; do echo "odd" >"./$name"; done`)
	r.write(":magic", "--- a\n+++ b\n@@ -1 +1 @@\n\\ No newline\n")
	r.run("echo committed >>there; git add -A; git commit -qm work")
	r.roundTrip(start)
	if kept := r.kept(); len(kept) > 0 {
		t.Errorf("still kept: %q", kept)
	}
}

func TestWhatHasNoDiffSaysWhy(t *testing.T) {
	r := newRig(t, `echo '*.log' >.gitignore; printf 'caf\351\n' >latin; printf '\0' >blob; seq 1000000 >huge`)
	r.run(`printf '\1' >>blob; echo x >>latin; echo x >>huge; echo x >build.log`)
	changes := r.expect("blob "+shape.NoDiffBinary, "huge "+shape.NoDiffLarge, "latin "+shape.NoDiffEncoding)
	if changes[0].Before.Sum != sum("\x00") || changes[1].After.Sum != sum(r.read("huge")) {
		t.Errorf("the hashes are those of %+v", changes)
	}
	outside := strings.Repeat("../", strings.Count(r.dir, "/")) + t.TempDir() + "/notes"
	r.write(outside, "text\n")
	r.expect(r.path(outside) + " " + shape.NoDiffOutside)
	if text, lacks := r.patch(); text != "" || len(lacks) != 4 {
		t.Errorf("lacking %q, the patch is %s", lacks, text)
	}
	r.run("mkdir many; cd many; seq 1002 | xargs touch")
	if _, lacks := r.patch(); !slices.Contains(lacks, "unseen") {
		t.Errorf("the patch lacks only %q", lacks)
	}
}

func TestAnIgnoredFilesTextGoesNowhere(t *testing.T) {
	const private = "private words here\n"
	r := newRig(t, `printf '*.local\nout/\n' >.gitignore; echo old >tracked.local; git add -f tracked.local; mkdir out`)
	r.save("a.local", private)
	r.save("out/old", private)
	r.sh("ln -s a.local link; touch -d yesterday out/old")
	for _, name := range []string{"a.local", "link"} {
		end := r.beginEdit(name, "here", "here too")
		if kept := r.kept(); len(kept) != 1 || strings.Contains(kept[0], base64.StdEncoding.EncodeToString([]byte(private))[:16]) {
			t.Errorf("kept: %q", kept)
		}
		end()
		r.expect("a.local " + shape.NoDiffIgnored)
	}
	r.edit("tracked.local", "old", "new")
	r.expect("tracked.local -old +new")
	r.sh("echo draft >soon")
	r.run("echo more >>soon; echo soon >>.gitignore")
	r.expect(".gitignore +soon", "soon "+shape.NoDiffIgnored)
	r.sh("touch -d yesterday soon a.local")
	r.run("rm .gitignore; echo new >out/new; make --version >/dev/null 2>&1 || true")
	r.expect("out/new git ignored it before the call", ".gitignore -*.local -out/ -soon")
}

func TestDiffsAreRedactedAsWholeFiles(t *testing.T) {
	r := newRig(t, "")
	var key []string
	for i := range 14 {
		key = append(key, base64.StdEncoding.EncodeToString([]byte(sum(fmt.Sprint(i))[:48])))
	}
	r.save("deploy.txt", "-----BEGIN RSA PRIVATE KEY-----\n"+strings.Join(key, "\n")+"\n-----END RSA PRIVATE KEY-----\n")
	r.save("app.ini", "name = shop\nDB_PASSWORD=hunter2x\nport = 1\n")
	r.save("api.token", "Zq81mNv0Lk2Xw7Rt5Yb3Hc9D\n")
	r.save("people.csv", "Ada,flu\n")
	secrets, err := redact.New(redact.Rules{Files: []string{"*.csv"}})
	storetest.Check(t, err)
	r.recorder = r.Recorder(record.Options{Redactor: secrets})
	end := r.beginShell("./rotate")
	r.sh("sed -i 8d deploy.txt; sed -i s/1$/2/ app.ini; echo Pw47sKd9Qe1Ux6Jm3Vn8Ta2F >api.token; echo Bob,cold >>people.csv")
	end()
	changes := r.expect("api.token -[REDACTED] +[REDACTED]", "app.ini -port = 1 +port = 2", "deploy.txt -[REDACTED]", "people.csv "+shape.NoDiffWithheld)
	for _, entry := range r.Records() {
		for _, secret := range append(key, "hunter2x", "Zq81mNv0", "Pw47sKd9", "flu", sum(r.read("app.ini"))) {
			if strings.Contains(string(entry.Content), secret) {
				t.Errorf("%s is in %s", secret, entry.Content)
			}
		}
	}
	if changes[2].After.Sum != sum(r.read("deploy.txt")) {
		t.Errorf("a key cannot be guessed, but the hash is %q", changes[2].After.Sum)
	}
	if _, lacks := r.patch(); !slices.Equal(lacks, []string{"redacted api.token", "redacted app.ini", "redacted deploy.txt", "no_diff people.csv"}) {
		t.Errorf("the patch lacks %q", lacks)
	}
}

func TestGitIsOnlyAsked(t *testing.T) {
	r := newRig(t, "echo 'big filter=own' >.gitattributes; echo 1 >big; echo 1 >plain")
	r.sh(`printf '#!/bin/sh\ntouch %s/ran\ncat\n' ~ >~/spy; chmod +x ~/spy
		for key in filter.own.clean filter.own.smudge core.fsmonitor diff.external core.pager; do git config $key ~/spy; done
		git config filter.own.required true; mkdir -p .git/hooks; cp ~/spy .git/hooks/post-index-change; touch -d tomorrow big plain`)
	before := r.sh("find .git -printf '%p %s %T@\n'")
	r.run("echo 2 >>plain; echo 2 >>big")
	r.expect("big git keeps it through a filter", "plain +2")
	r.edit("big", "2", "3")
	r.expect("big -2 +3")
	if after := r.sh("test ! -e ~/ran; find .git -printf '%p %s %T@\n'"); after != before {
		t.Errorf("git's folder was\n%s\nand is\n%s", before, after)
	}
}

func TestLineEndsThatGitConverts(t *testing.T) {
	r := newRig(t, `git config core.autocrlf true; printf 'a\r\nb\r\n' >dos; printf 'a\nb\n' >unix`)
	r.run("sed -i s/b/c/ dos unix")
	if c := r.expect("dos -b\r +c\r", "unix -b +c")[0]; c.Before.Sum != sum("a\r\nb\r\n") {
		t.Errorf("the hash before is %s", c.Before.Sum)
	}
}

func TestOtherRepositories(t *testing.T) {
	r := newRig(t, `git init -q ~/lib; echo 1 >~/lib/f; git -C ~/lib add f; git -C ~/lib commit -qm f
		git -c protocol.file.allow=always submodule -q add ~/lib lib; echo 1 >top`)
	r.run("echo 2 >>lib/f; git init -q fresh")
	r.expect("fresh it is a new repository", "lib/f +2")
	r.expectAuthors("lib/f", ".s")

	r.sh("git worktree add -q trees/one")
	main := r.dir
	r.dir = r.path("trees/one")
	r.run("echo 2 >>top")
	r.edit("top", "2", "3")
	r.expect("top +2", "top -2 +3")
	r.sh("git commit -qam work; cd ../..; git merge -q one")
	r.dir = main
	r.expectAuthors("top", ".s")
}

func TestOutsideGitOnlyEditsAreSeen(t *testing.T) {
	r := newRig(t, "echo 1 >f")
	r.sh("rm -rf .git")
	r.run("cat f")
	r.edit("f", "1", "2")
	if _, lacks := r.patch(); len(lacks) > 0 {
		t.Errorf("the patch lacks %q", lacks)
	}
	r.run("echo 3 >>f")
	r.expect("f -1 +2")
	if _, lacks := r.patch(); !slices.Equal(lacks, []string{"unseen"}) {
		t.Errorf("the patch lacks %q", lacks)
	}
}

func TestLinesThatGitBringsHaveNoAuthor(t *testing.T) {
	r := newRig(t, "echo 1 >f")
	r.sh(`git switch -qc other; echo theirs >>f; git commit -qam theirs; git switch -q main
		echo 'git merge -q other' >~/sync; echo 'git stash pop -q' >~/resume`)
	r.run("git checkout -q other")
	r.run("git -C . switch -q main")
	r.run("sh ~/sync")
	r.expect("f git +theirs", "f git -theirs", "f git +theirs")
	r.sh("echo stashed >>f; git stash -q")
	r.run("sh ~/resume")
	r.run("cp f copy; git show other:f >shown")
	r.expect("f git +stashed", "copy copy +1 +theirs +stashed", "shown copy +1 +theirs")
	r.run("git checkout -b topic; echo own >>f; git commit -qam own")
	r.expect("f +own")
	r.run("git stash -q -u; git reset -q --hard HEAD~; git merge -q 'HEAD@{1}'")
	r.expectAuthors("f", "...s")
}

func TestAPersonsEditsAreNotTheCalls(t *testing.T) {
	r := newRig(t, "seq 20 >f; echo 1 >g")
	end := r.beginShell("sleep 5; ls | wc -l 2>&1")
	r.sh("echo person >>g")
	end()
	end = r.beginShell("echo agent >>f")
	r.sh("echo agent >>f; echo again >>g")
	end()
	r.expect("f +agent", "g other +again")

	end = r.beginEdit("f", "15", "fifteen")
	r.sh("sed -i 2s/2/two/ f") // while it asks for permission
	end()
	r.expect("f other -2 +two", "f -15 +fifteen")
	r.expectAuthors("f", "..............s.....s")

	r.beginShell("./long") // interrupted, with no further hook
	r.sh("echo later >>g")
	r.event("UserPromptSubmit", object{"prompt": "go on"})
	r.expect("g other " + shape.NoDiffUnread)

	text, _ := r.patch()
	if r.apply(text, "-R"); r.sh("git diff -U0 | grep '^[-+][a-z0-9]'") != "-2\n+two\n+person\n+again\n+later\n" || len(r.kept()) > 0 {
		t.Errorf("undoing leaves\n%s", r.sh("git diff"))
	}
}

func TestAFileSavedBeforeTheCommandRanIsNotItsWork(t *testing.T) {
	r := newRig(t, "echo 1 >f; echo 1 >g")
	end := r.beginShell("./build")
	r.sh("echo person >>f")
	storetest.Check(t, os.Chtimes(r.path("f"), time.Time{}, time.Now()))
	time.Sleep(3100 * time.Millisecond) // a longer wait changes nothing
	r.sh("echo built >>g; touch -d '+1 minute' g")
	end(object{"duration_ms": 10})
	r.expect("f other +person", "g +built")
}

func TestOverlappingCalls(t *testing.T) {
	r := newRig(t, "echo 1 >f; echo 1 >g")
	start := r.tree(r.dir)
	first, second := r.beginShell("./one"), r.beginShell("./two")
	r.sh("echo either >>f")
	first()
	r.sh("echo second >>f")
	second()
	second() // a hook may fire twice
	r.expect("f overlap +either", "f +second")

	first, second = r.beginShell("./one"), r.beginShell("echo named >>g")
	r.sh("echo named >>g")
	r.edit("f", "1", "one")
	first()
	r.expect("f -1 +one")
	second()
	r.expect("g +named")
	r.expectAuthors("f", "s.s")
	r.roundTrip(start)

	first = r.beginShell("./one")
	r.session = "t"
	second = r.beginShell("./two")
	r.sh("echo whose >>g")
	first()
	second()
	r.expect("g other +whose")
}

func TestARefusedCallIsNoRival(t *testing.T) {
	r := newRig(t, "echo 1 >f")
	r.save(".git/transcript", "")
	r.beginShell("rm f")
	refused := object{"tool_name": "Bash", "tool_input": object{"command": "rm f"}, "tool_use_id": "call-1", "tool_response": "No."}
	r.event("PostToolBatch", object{"transcript_path": r.path(".git/transcript"), "tool_calls": []object{refused}})
	r.run("echo 2 >>f")
	r.expect("f +2")
}

func TestCallsAtOnceRecordEachChangeOnce(t *testing.T) {
	r := newRig(t, "")
	start := r.tree(r.dir)
	var calls sync.WaitGroup
	for i := range 6 {
		agent := *r
		agent.calls, agent.recorder = 100*i, r.Recorder(record.Options{})
		calls.Go(func() { agent.run(fmt.Sprintf("echo %d >file%d", i, i)) })
	}
	calls.Wait()
	if n := len(r.Records()); n != 18 {
		t.Errorf("%d entries, want three for each call", n)
	}
	r.roundTrip(start)
}

func TestABackgroundCommandIsWatchedToTheTurnsEnd(t *testing.T) {
	r := newRig(t, "")
	r.beginShell("./serve")(object{"tool_response": object{"backgroundTaskId": "b1"}})
	r.sh("echo made >f")
	r.event("SubagentStop", object{"agent_id": "another"})
	r.expect()
	r.event("Stop", nil)
	r.expect("f +made", "the command went on in the background")
}

func TestAnErasureDestroysWhatIsKept(t *testing.T) {
	r := newRig(t, "")
	r.write("f", "Ada Lovelace\n")
	end := r.beginShell("rm f")
	_, err := seal.Erase(t.Context(), (*repo.Repo)(r.Store), seal.EraseOptions{Shard: "sessions", Grep: "Lovelace", Reason: "asked"})
	storetest.Check(t, err)
	if kept := r.kept(); len(kept) > 0 {
		t.Errorf("still kept: %q", kept)
	}
	r.expectAuthors("f", ".")
	r.sh("rm f")
	end()
	if text, lacks := r.patch(); text != "" || !slices.Equal(lacks, []string{"erased", "unseen"}) {
		t.Errorf("lacking %q, the patch is %s", lacks, text)
	}
}

func TestALookThatFailsCostsOnlyTheChanges(t *testing.T) {
	r := newRig(t, "")
	r.sh("cp .git/config ~/config; echo '[broken' >>.git/config")
	r.run("echo 1 >f")
	r.write("g", "1\n")
	r.sh("cp ~/config .git/config")
	a := record.Action{Labels: record.Labels{SessionID: "s"}, Name: "Bash", Args: []byte(`{"command":"./slow"}`), Key: "slow", Dir: r.dir}
	r.recorder.Begin(a)
	worktree.Watcher{Recorder: r.recorder, Budget: time.Nanosecond}.Before(a)
	r.run("echo 2 >f") // which does not wait again
	records := r.Expect("intent Bash", "file_change<0", "ok<0", "intent Write", "ok<3", "file_change<3", "intent Bash", "file_change<6", "intent Bash", "file_change<8", "ok<8")
	for at, want := range map[int]string{1: "bad config", 5: shape.NoDiffUnasked, 7: "takes too long", 9: "takes too long"} {
		if !strings.Contains(string(records[at].Content), want) {
			t.Errorf("%s does not say %q", records[at].Content, want)
		}
	}
}

func TestChangesWaitInTheSpool(t *testing.T) {
	r := newRig(t, "echo 1 >f")
	start := r.tree(r.dir)
	r.recorder = r.Recorder(record.Options{Warn: func(error) {}})
	mend := r.Break()
	r.run("echo 2 >>f")
	mend()
	r.edit("f", "1", "one")
	r.expect("f +2", "f -1 +one")
	r.roundTrip(start)
}

func TestAToolsWordCountsOnceAndLast(t *testing.T) {
	r := newRig(t, "echo 1 >f; echo '*.local' >.gitignore")
	r.edit("f", "1", "2")
	reporter := new(worktree.Reporter)
	defer reporter.Close()
	told := func(key string, edits ...worktree.Edit) record.Answered {
		return record.Answered{
			Action: record.Action{Labels: record.Labels{SessionID: "s"}, Name: "Edit", Key: key}, Result: record.Result{Outcome: shape.OK},
			Since: time.Now().Add(-time.Hour), Ended: time.Now().Add(-time.Hour), Changes: reporter.Changes(t.Context(), r.dir, edits...),
		}
	}
	for range 2 {
		storetest.Check(t, r.recorder.Settle([]record.Answered{
			told("call-1", worktree.Edit{Path: "f", Hunks: "@@ -1 +1 @@\n-1\n+2"}),
			told("old", worktree.Edit{Path: "f", Hunks: "@@ -1 +1 @@\n-0\n+1"}, worktree.Edit{Path: "a.local", Created: true, New: []byte("x\n")}),
		}))
	}
	r.expect("f -1 +2", "f -0 +1", "a.local "+shape.NoDiffIgnored)
	if text, lacks := r.patch(); !strings.HasSuffix(text, "@@\n-0\n+2\n") || !slices.Contains(lacks, "reported f") {
		t.Errorf("lacking %q, the patch is %s", lacks, text)
	}
}
