package remote

import (
	"bufio"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"syscall"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/readfs"
	"github.com/dsmlog/dsm/internal/engine/mirror"
)

const (
	greeting   = "dsm transfer 1\n"
	maxMessage = 64 << 20
	maxHandles = 256
)

// The side that has the repository answers these requests from the other.
const (
	opStat  = "stat"
	opList  = "list"
	opOpen  = "open"
	opRead  = "read"
	opClose = "close"
	// These two are not answered, and nor is opClose.
	opProgress = "progress"
	opDone     = "done"
)

// message is a request or its answer. On the wire it is its length in 4 bytes and
// its JSON. The answer to a read is followed by Size bytes.
type message struct {
	Op       string           `json:"op,omitempty"`
	Name     string           `json:"name,omitempty"`
	Handle   int              `json:"handle,omitempty"`
	Offset   int64            `json:"offset,omitempty"`
	Size     int64            `json:"size,omitempty"`
	Entries  []readfs.Entry   `json:"entries,omitempty"`
	Transfer *mirror.Transfer `json:"transfer,omitempty"`
	Home     bool             `json:"home,omitempty"`
	Error    string           `json:"error,omitempty"`
	Class    string           `json:"class,omitempty"`
	Hint     string           `json:"hint,omitempty"`
}

type errorClass struct {
	name string
	is   error
	make func(string, ...any) *fault.Error
}

func errorClasses() []errorClass {
	return []errorClass{
		{"invalid", fault.ErrInvalid, fault.Invalid}, {"not_found", fault.ErrNotFound, fault.NotFound}, {"refused", fault.ErrRefused, fault.Refused},
		{"damaged", fault.ErrDamaged, fault.Damaged}, {"unsupported", fault.ErrUnsupported, fault.Unsupported},
	}
}

func (m *message) fail(err error) {
	if err == nil {
		return
	}
	if m.Error, m.Hint = err.Error(), fault.Hint(err); disk.Missing(err) && m.Op != opDone {
		m.Class = "missing"
	}
	for _, class := range errorClasses() {
		if m.Class == "" && errors.Is(err, class.is) {
			m.Class = class.name
		}
	}
}

func (m *message) err(name string) error {
	if m.Class == "missing" {
		return readfs.NotExist(name)
	}
	for _, class := range errorClasses() {
		if m.Class == class.name {
			return class.make("%s", m.Error).WithHint("%s", m.Hint)
		}
	}
	if m.Error != "" {
		return errors.New(m.Error)
	}
	return nil
}

// errHungUp means that the other side has gone, or does not speak this protocol.
var errHungUp = errors.New("the connection ended")

type wire struct {
	ctx context.Context
	in  *bufio.Reader
	out *bufio.Writer
	// broken stays set, since nothing after a fault can be trusted to be in step.
	broken error
	// left means that the other side closed the connection.
	left bool
}

func newWire(ctx context.Context, in io.Reader, out io.Writer) *wire {
	return &wire{ctx: ctx, in: bufio.NewReader(in), out: bufio.NewWriter(out)}
}

func (w *wire) check(err error) error {
	if w.broken == nil && err != nil {
		w.left = errors.Is(err, io.EOF) || errors.Is(err, syscall.EPIPE)
		if w.broken = w.ctx.Err(); w.broken == nil {
			w.broken = fmt.Errorf("%w: %s", errHungUp, err.Error())
		}
	}
	return w.broken
}

// hostsError keeps the host silent about a client that has left, which says why itself.
func (w *wire) hostsError(err error) error {
	if w.left {
		return nil
	}
	return err
}

// greet is sent by the program that ssh starts, with its first message.
func (w *wire) greet() { _, _ = w.out.WriteString(greeting) } // send reports

func (w *wire) expectGreeting() error {
	line, err := w.in.ReadSlice('\n')
	if len(line) > 0 && string(line) != greeting {
		return fmt.Errorf("the other side said %.80q, and not %q: its shell must print nothing, and its dsm must match this one", line, greeting)
	}
	return w.check(err)
}

func (w *wire) send(m message, data []byte) error {
	text, err := json.Marshal(m)
	if w.check(err) != nil {
		return w.broken
	}
	_, _ = w.out.Write(binary.LittleEndian.AppendUint32(nil, uint32(len(text)))) // Flush reports
	_, _ = w.out.Write(text)
	_, _ = w.out.Write(data)
	return w.check(w.out.Flush())
}

func (w *wire) receive() (m message, err error) {
	var length uint32
	if w.broken != nil || w.check(binary.Read(w.in, binary.LittleEndian, &length)) != nil {
		return m, w.broken
	}
	if length > maxMessage {
		return m, w.check(fmt.Errorf("a message is past the limit of %d MiB", maxMessage>>20))
	}
	text, err := io.ReadAll(io.LimitReader(w.in, int64(length)))
	if err == nil {
		err = json.Unmarshal(text, &m)
	}
	return m, w.check(err)
}
