package batch

import (
	"errors"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/objects"
)

// result is what a successful reply holds: an entry's ID, and any other members.
type result struct {
	id   objects.ID
	more []member
}

func (c *call) appendReply(dst []byte) []byte {
	if c.err != nil {
		dst = jsonx.Quote(append(dst, `{"error":{"code":`...), errorCode(c.err))
		dst = jsonx.Quote(append(dst, `,"message":`...), c.err.Error())
		dst = append(jsonx.Quote(append(dst, `,"hint":`...), fault.Hint(c.err)), '}')
	} else {
		dst = jsonx.Quote(append(dst, `{"id":`...), c.result.id.String())
		for _, m := range c.result.more {
			dst = append(append(jsonx.Quote(append(dst, ','), m.name), ':'), m.value...)
		}
	}
	if c.spooled != "" {
		dst = jsonx.Quote(append(dst, `,"spooled":`...), c.spooled)
	}
	if c.requestID != nil {
		dst = append(append(dst, `,"request_id":`...), c.requestID...)
	}
	return append(dst, "}\n"...)
}

func errorCode(err error) string {
	switch {
	case errors.Is(err, record.ErrStopped):
		return "denied"
	case errors.Is(err, fault.ErrInvalid):
		return "invalid"
	case errors.Is(err, fault.ErrNotFound):
		return "not_found"
	case errors.Is(err, fault.ErrRefused):
		return "refused"
	case errors.Is(err, fault.ErrDamaged):
		return "damaged"
	case errors.Is(err, fault.ErrUnsupported):
		return "unsupported"
	}
	return "io"
}
