package web_test

import (
	"bytes"
	"context"
	"html"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/dsmlog/dsm/internal/cli/demo"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/out/web"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
	"github.com/dsmlog/dsm/objects"
)

func TestMain(m *testing.M) { testenv.Main(m) }

type object = map[string]any

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// site is a viewer that is being served, and if it is of a new trail a handle that writes that.
type site struct {
	*web.Viewer
	t       *testing.T
	dir     string
	writer  *store.Store
	session string
}

func serve(t *testing.T, options web.Options) *site {
	options.Zone = time.UTC
	s := &site{Viewer: must(web.Listen("127.0.0.1:0", options)), t: t, dir: options.Path, session: "s-1"}
	s.ExtendAlways()
	ctx, stop := context.WithCancel(context.Background())
	ended := make(chan error)
	go func() { ended <- s.Serve(ctx) }()
	t.Cleanup(func() {
		stop()
		storetest.Check(t, <-ended)
	})
	return s
}

func serveDir(t *testing.T, dir string) *site {
	return serve(t, web.Options{Path: dir, Root: filepath.Dir(dir)})
}

func newSite(t *testing.T) *site {
	dir := filepath.Join(t.TempDir(), ".dsm")
	writer := must(store.Init(dir, store.InitOptions{Options: store.Options{KeyDir: t.TempDir()}}))
	t.Cleanup(func() { _ = writer.Close() })
	s := serveDir(t, dir)
	s.writer = writer
	return s
}

func sampleSite(t *testing.T) (*site, demo.Sample) {
	sample, key, err := demo.NewSample(t.Context(), t.TempDir(), time.Now().UTC())
	storetest.Check(t, err)
	options := web.Options{Path: sample.Dir, Open: sample.Open, Prices: sample.Prices}
	options.Verify.Keys = append(options.Verify.Keys, key)
	return serve(t, options), sample
}

func (s *site) add(kind string, content any, links ...objects.ID) objects.ID {
	return must(s.writer.Append("sessions", store.Event{Type: kind, SessionID: s.session, Source: s.session, Links: links, Body: must(store.Marshal(content, nil))}))[0]
}

func (s *site) get(page string) (http.Response, string) {
	answer, err := http.Get(s.URL() + page)
	storetest.Check(s.t, err)
	defer answer.Body.Close()
	return *answer, string(must(io.ReadAll(answer.Body)))
}

var tag, href = regexp.MustCompile(`<[^>]*>`), regexp.MustCompile(`<a [^>]*href="([^"#]+)`)

// says requires a page's text to hold each phrase or, after a "!", not to.
func (s *site) says(page string, phrases ...string) {
	s.t.Helper()
	_, body := s.get(page)
	text := strings.Join(strings.Fields(html.UnescapeString(tag.ReplaceAllString(body, " "))), " ")
	for _, phrase := range phrases {
		if phrase, absent := strings.CutPrefix(phrase, "!"); strings.Contains(text, phrase) == absent {
			s.t.Errorf("%q holds %q: %t\n%.1500s", page, phrase, absent, text)
		}
	}
}

// crawl follows a few links to each kind of page, requires each to have the verdict, and returns them.
func (s *site) crawl(verdict string, each int) (pages []string) {
	s.t.Helper()
	seen, kinds := map[string]bool{}, map[string]int{}
	for due := []string{"", "search?q=the+markup"}; len(due) > 0; due = due[1:] {
		answer, body := s.get(due[0])
		if answer.Header.Get("Content-Disposition") != "" {
			continue
		}
		// A link may lead to an entry that is damaged or withheld, and the page then says so.
		if answer.StatusCode >= 500 || answer.StatusCode != http.StatusOK && verdict == intact || !strings.Contains(body, "<b>"+verdict) {
			s.t.Errorf("%q: %s\n%.600s", due[0], answer.Status, body[max(strings.Index(body, `id="strip"`), 0):])
		}
		if strings.Contains(body, strings.Split(s.URL(), "/")[3]) {
			s.t.Errorf("%q holds the secret", due[0])
		}
		pages = append(pages, due[0])
		for _, match := range href.FindAllStringSubmatch(body, -1) {
			link := strings.TrimPrefix(html.UnescapeString(match[1]), "./")
			if kind, _, _ := strings.Cut(link, "?"); !seen[link] && kinds[kind] < each {
				seen[link], kinds[kind], due = true, kinds[kind]+1, append(due, link)
			}
		}
	}
	return pages
}

const intact, altered = "The record is intact", "The record was altered"

// overwrite changes a file in place, and puts its time back.
func overwrite(t *testing.T, name string, data []byte) {
	was := must(os.Stat(name)).ModTime()
	storetest.Check(t, os.Chmod(name, 0o600))
	storetest.Check(t, os.WriteFile(name, data, 0o600))
	storetest.Check(t, os.Chtimes(name, was, was))
}

func (s *site) alter(old, replacement string) {
	name := filepath.Join(s.dir, "packs", "sessions", "open.pack")
	data := must(os.ReadFile(name))
	if !bytes.Contains(data, []byte(old)) {
		s.t.Fatalf("the pack does not hold %q", old)
	}
	overwrite(s.t, name, bytes.Replace(data, []byte(old), []byte(replacement), 1))
}
