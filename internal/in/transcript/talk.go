package transcript

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/format/shape"
)

// Reply is one call to the model.
type Reply struct {
	// ID is "" for one that was cut off before it got any.
	ID string
	// At is when it began to arrive, and so is before its tool calls.
	At time.Time
	shape.ModelCall
	// Session is the one that it was made in, if the transcript says. Copied says
	// that this is another, from which a fork took it.
	Session string
	Copied  bool
	// Whole says that its count of tokens is final.
	Whole bool
}

// Prompt is what a person sent.
type Prompt struct {
	ID, Text, Session string
	At                time.Time
	// copied says that a fork seems to have taken it from its past.
	copied bool
	// command marks a slash command, which is a prompt only if the model replies.
	command bool
}

// piece is a line's part of a reply. One with no ID belongs to the reply under way.
type piece struct {
	Reply
	// replaces says that its text is all of the reply's so far, and ends that no piece follows.
	replaces, ends bool
}

// talk puts a transcript's prompts and replies together.
type talk struct {
	// place, if set, returns the session that has a prompt or a reply already, or else the one given.
	place func(kind, id string, at time.Time, session string) string
	// own is the transcript's session, and session that of the latest reply.
	own, session string

	// reply is under way, since the line at the offset began.
	reply *Reply
	began int64
	texts []string
	// prompt waits for the reply that tells whose it is.
	prompt *Prompt
}

func (r *Reader) takeTalk(said *line) {
	r.cursor.Model = cmp.Or(said.model, r.cursor.Model)
	if said.total != nil && !r.cursor.Itemized {
		said.piece = r.cursor.advance(*said.total, said.last)
	}
	r.cursor.Itemized = r.cursor.Itemized || said.itemized
	if said.prompt != nil {
		r.takePrompt(*said.prompt, said.time)
	}
	if said.piece != nil {
		r.takePiece(*said.piece, said.time)
	}
	if said.closes || said.failure != nil {
		r.endReply()
		r.endPrompt("")
	}
}

func (r *Reader) takePrompt(p Prompt, at time.Time) {
	if waiting := r.prompt; waiting != nil && waiting.Text == p.Text && at.Sub(waiting.At) < time.Second {
		return // written twice, in two forms
	}
	r.endReply()
	r.endPrompt("")
	p.At, p.Session = at, cmp.Or(p.Session, r.own)
	r.prompt = &p
}

// endPrompt gives out the prompt that waits. answered is the session of its reply, if it has got one.
func (r *Reader) endPrompt(answered string) {
	p := r.prompt
	if r.prompt = nil; p == nil {
		return
	}
	if answered != "" || p.copied {
		p.Session = cmp.Or(answered, r.session)
	}
	if r.place != nil {
		p.Session = r.place(shape.TypePrompt, p.ID, p.At, p.Session)
	}
	if r.session = p.Session; answered != "" || !p.command {
		r.news.Prompts, r.held = append(r.news.Prompts, *p), r.held+len(p.Text)+itemCost
	}
}

func (r *Reader) takePiece(p piece, at time.Time) {
	if r.reply != nil && p.ID != "" && r.reply.ID != "" && p.ID != r.reply.ID {
		r.endReply()
	}
	if r.reply == nil {
		r.reply, r.began = &Reply{ID: p.ID, At: at, Session: cmp.Or(p.Session, r.own), Copied: p.Copied}, r.cursor.Offset
		if r.place != nil {
			r.reply.Session = r.place(shape.TypeModelCall, p.ID, at, r.reply.Session)
		}
		r.endPrompt(r.reply.Session)
		r.session = r.reply.Session
	}
	if p.replaces {
		r.texts = r.texts[:0]
	}
	if p.Text != "" && !slices.Contains(r.texts[max(0, len(r.texts)-maxRepeat):], p.Text) {
		r.texts = append(r.texts, p.Text)
	}
	r.reply.ID, r.reply.Whole = cmp.Or(r.reply.ID, p.ID), p.Whole
	r.reply.merge(p.ModelCall)
	if p.ends {
		r.endReply()
	}
}

// maxRepeat is how many blocks of text back a repeated line is known as one.
const maxRepeat = 16

// merge takes the model and the counts of a later piece. While a reply streams its output only grows.
func (r *Reply) merge(later shape.ModelCall) {
	r.Model = cmp.Or(later.Model, r.Model)
	if had, has := r.Usage.OutputTokens, later.Usage.OutputTokens; later.Usage != (shape.Usage{}) && (had == nil || has != nil && *has >= *had) {
		r.Usage = later.Usage
	}
}

// endReply gives out the reply under way.
func (r *Reader) endReply() {
	reply := r.reply
	if r.reply = nil; reply == nil {
		return
	}
	reply.Text, r.texts = strings.Join(r.texts, "\n\n"), nil
	reply.Model, r.held = cmp.Or(reply.Model, r.cursor.Model), r.held+len(reply.Text)+itemCost
	switch at, told := r.replies[reply.ID]; {
	case reply.ID == "" && reply.Text == "":
	case reply.Copied && isZero(reply.Usage): // a fork's copy of what a compaction kept
	case told: // sub-agents that share a file write in turns
		earlier := &r.news.Replies[at]
		if earlier.merge(reply.ModelCall); !strings.Contains(earlier.Text, reply.Text) {
			earlier.Text = strings.TrimPrefix(earlier.Text+"\n\n"+reply.Text, "\n\n")
		}
	default:
		if reply.ID != "" {
			r.replies[reply.ID] = len(r.news.Replies)
		}
		r.news.Replies = append(r.news.Replies, *reply)
	}
}

func isZero(u shape.Usage) bool {
	sum := shape.Sum(u.InputTokens, u.OutputTokens)
	return sum == nil || *sum == 0
}

// Rest says how sure it is that a transcript's last reply is over.
type Rest int

// The degrees of rest.
const (
	// Busy takes the reply only if its count of tokens is final.
	Busy Rest = iota
	// TurnOver also takes one that has its ID.
	TurnOver
	// Idle takes any.
	Idle
)

// Finish returns what no later line has yet closed. If a reply is left for the
// next reading, the cursor goes back to it and left is true.
func (r *Reader) Finish(rest Rest) (news News, left bool) {
	r.reset()
	if reply := r.reply; reply != nil && !reply.Whole && rest != Idle && (rest == Busy || reply.ID == "") {
		r.reply, r.cursor.Offset, left = nil, r.began, true
		r.cursor.Seam, _ = r.seam()
	}
	r.endReply()
	r.endPrompt("")
	return r.news, left
}
