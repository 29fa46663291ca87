package doctor

import (
	"bufio"
	"cmp"
	"encoding/json"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/in/hook/install"
	"github.com/dsmlog/dsm/internal/in/transcript"
)

const (
	// maxTranscripts is how many of an agent's newest transcripts are looked at.
	maxTranscripts = 200
	// transcriptHead is how much of one is read, at most, to find the model's first reply.
	transcriptHead = 4 << 20
)

// session is one that an agent's own transcripts show.
type session struct {
	id, dir string
	start   time.Time
}

// sessionsOf returns the sessions that an agent began in the project after some
// time, oldest first. One counts once the model has replied, so its hook has run.
func sessionsOf(a install.Agent, p *install.Project, after time.Time) (sessions []session) {
	home, err := a.Home()
	format := transcript.FormatOf(a.Name)
	if err != nil || format == nil {
		return nil
	}
	for _, file := range newest(format.Candidates(home, transcript.Project{Folders: p.Folders, Holds: p.Holds}, after), after) {
		s := session{}
		if a.Name == install.Gemini {
			head, _ := transcript.Identify(file)
			s.dir = head.Dir
		}
		if s.read(file, p) && s.start.After(after) {
			sessions = append(sessions, s)
		}
	}
	slices.SortFunc(sessions, func(a, b session) int { return a.start.Compare(b.start) })
	return sessions
}

func newest(files []string, after time.Time) []string {
	written := map[string]time.Time{}
	for _, file := range files {
		if info, err := os.Stat(file); err == nil && info.Mode().IsRegular() {
			written[file] = info.ModTime()
		}
	}
	files = slices.DeleteFunc(files, func(file string) bool { return written[file].Before(after) })
	slices.SortFunc(files, func(a, b string) int { return written[b].Compare(written[a]) })
	return files[:min(len(files), maxTranscripts)]
}

// transcriptRecord has the members that tell whose session it is, in any agent's form.
type transcriptRecord struct {
	Type      string    `json:"type"`
	SessionID string    `json:"sessionId"`
	Cwd       string    `json:"cwd"`
	Timestamp time.Time `json:"timestamp"`
	StartTime time.Time `json:"startTime"`
	Payload   struct {
		ID        string    `json:"id"`
		Cwd       string    `json:"cwd"`
		Timestamp time.Time `json:"timestamp"`
		// Source is an object for a sub-agent or a thread of Codex's own.
		Source json.RawMessage `json:"source"`
	} `json:"payload"`
}

// read fills in the session, and reports whether it is the project's and has a reply.
func (s *session) read(file string, p *install.Project) bool {
	f, err := os.Open(file)
	if err != nil {
		return false
	}
	defer f.Close()
	lines := bufio.NewScanner(io.LimitReader(f, transcriptHead))
	lines.Buffer(nil, transcriptHead)
	for placed := false; lines.Scan(); {
		var r transcriptRecord
		if json.Unmarshal(lines.Bytes(), &r) != nil {
			continue
		}
		if r.Type == "session_meta" && s.id == "" {
			if strings.HasPrefix(string(r.Payload.Source), "{") {
				return false
			}
			r.SessionID, r.Cwd, r.StartTime = r.Payload.ID, r.Payload.Cwd, r.Payload.Timestamp
		}
		s.id, s.dir, s.start = cmp.Or(s.id, r.SessionID), cmp.Or(s.dir, r.Cwd), cmp.Or(s.start, r.StartTime, r.Timestamp)
		if !placed && s.dir != "" {
			if placed = p.Holds(s.dir); !placed {
				return false
			}
		}
		if r.Type == "assistant" || r.Type == "gemini" || r.Type == "token_usage_record" {
			return placed && s.id != ""
		}
	}
	return false
}
