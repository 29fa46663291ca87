package record

import (
	"bufio"
	"encoding/json"
	"io"

	"github.com/dsmlog/dsm/internal/agent/record/plan"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/objects"
)

// In the spool, operations are one line of JSON and then the bytes of their entries,
// in order: content, metadata and attachments. On the way to a collector, what is to be judged follows.
type spooledOperation struct {
	*operation
	Intent  *spooledEntry `json:"intent,omitempty"`
	Entry   *spooledEntry `json:"entry,omitempty"`
	Sending *sending      `json:"sending,omitempty"`
}

type spooledEntry struct {
	Type        string              `json:"type"`
	Source      string              `json:"source,omitempty"`
	Encoding    string              `json:"encoding,omitempty"`
	Content     int64               `json:"content"`
	Metadata    int64               `json:"metadata"`
	Attachments []spooledAttachment `json:"attachments,omitempty"`
}

type spooledAttachment struct {
	objects.Blob
	Encoded int64 `json:"encoded"`
}

func encodePayload(ops []*operation) ([]*io.SectionReader, error) {
	parts := make([]*io.SectionReader, 1)
	describe := func(e *plan.Entry) *spooledEntry {
		if e == nil {
			return nil
		}
		e.Composed()
		s := &spooledEntry{Type: e.Type, Source: e.Source, Encoding: e.Encoding, Content: int64(len(e.Content)), Metadata: int64(len(e.Metadata))}
		parts = append(parts, plan.Section(e.Content), plan.Section(e.Metadata))
		for _, a := range e.Attachments {
			described := spooledAttachment{Blob: a.Blob}
			for _, part := range a.Parts {
				parts, described.Encoded = append(parts, part), described.Encoded+part.Size()
			}
			s.Attachments = append(s.Attachments, described)
		}
		return s
	}
	header := make([]spooledOperation, len(ops))
	for i, op := range ops {
		header[i] = spooledOperation{op, describe(op.Intent), describe(op.Entry), op.sending}
		if a := op.waiting; op.sending != nil && op.sending.Judged != nil {
			parts = append(parts, plan.Section([]byte(a.Name)), plan.Section(a.Args), plan.Section(a.Metadata))
		}
	}
	line, err := json.Marshal(header)
	parts[0] = plan.Section(append(line, '\n'))
	return parts, err
}

// decodePayload returns operations whose attachments are still read from the payload.
func decodePayload(payload *io.SectionReader) ([]*operation, error) {
	line, err := bufio.NewReader(payload).ReadBytes('\n')
	var header []json.RawMessage
	if err != nil || json.Unmarshal(line, &header) != nil {
		return nil, errPayload()
	}
	d := payloadDecoder{payload: payload, offset: int64(len(line))}
	ops := make([]*operation, len(header))
	for i, text := range header {
		s := spooledOperation{operation: newOperation(plan.Operation{Late: true, Tried: true})}
		if json.Unmarshal(text, &s) != nil {
			return nil, errPayload()
		}
		s.Operation.Intent, s.Operation.Entry = d.entry(s.Intent, s.Session), d.entry(s.Entry, s.Session)
		if s.sending = s.Sending; s.Sending != nil && s.Sending.Judged != nil {
			sizes := s.Sending.Judged
			s.waiting = &Action{Name: string(d.bytes(sizes[0])), Args: d.bytes(sizes[1]), Labels: Labels{Metadata: d.bytes(sizes[2])}}
		}
		if ops[i] = s.operation; !s.isWhole() {
			return nil, errPayload()
		}
	}
	return ops, d.err
}

func errPayload() error {
	return fault.Damaged("this version of dsm cannot read its file in the spool")
}

// isWhole reports whether an operation has the entries that its rule needs.
func (op *operation) isWhole() bool {
	switch op.Rule {
	case plan.Begin:
		return op.Intent != nil
	case plan.Resume:
		return op.Intent != nil && op.Entry != nil
	case plan.Answer, plan.Settle:
		return op.Intent != nil || op.Entry != nil || op.OnlyIfBegun
	case plan.Always, plan.CloseOpen, plan.Once, plan.Caused, plan.Told:
		return op.Entry != nil
	}
	return false
}

type payloadDecoder struct {
	payload *io.SectionReader
	offset  int64
	err     error
}

func (d *payloadDecoder) next(size int64) *io.SectionReader {
	if size < 0 || size > d.payload.Size()-d.offset {
		size, d.err = 0, errPayload()
	}
	d.offset += size
	return io.NewSectionReader(d.payload, d.offset-size, size)
}

func (d *payloadDecoder) bytes(size int64) []byte {
	part := d.next(size)
	if part.Size() == 0 {
		return nil
	}
	data := make([]byte, part.Size())
	if _, err := io.ReadFull(part, data); err != nil {
		d.err = err
	}
	return data
}

func (d *payloadDecoder) entry(s *spooledEntry, session string) *plan.Entry {
	if s == nil {
		return nil
	}
	e := new(plan.Entry)
	e.Type, e.SessionID, e.Source, e.Encoding = s.Type, session, s.Source, s.Encoding
	e.Content, e.Metadata = d.bytes(s.Content), d.bytes(s.Metadata)
	for _, a := range s.Attachments {
		e.Attach(&plan.Attachment{Blob: a.Blob, Parts: []*io.SectionReader{d.next(a.Encoded)}})
	}
	return e
}
