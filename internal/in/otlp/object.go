package otlp

import (
	"time"

	"github.com/dsmlog/dsm/internal/base/jsonx"
)

// object builds a JSON object of the members that have a value.
type object jsonx.Object

func (o object) with(name string, value []byte) object {
	if value == nil {
		return o
	}
	return object(jsonx.Object(o).Add(name, value))
}

func (o object) withText(name string, text []byte) object {
	if len(text) == 0 {
		return o
	}
	return o.with(name, jsonx.Quote(nil, text))
}

func (o object) withCount(name string, count uint64) object {
	if count == 0 {
		return o
	}
	return o.with(name, value{number: intValue, integer: count}.json())
}

func (o object) withTime(name string, t time.Time) object {
	if t.IsZero() {
		return o
	}
	return o.withText(name, t.AppendFormat(nil, time.RFC3339Nano))
}

// done returns an object even if it has no member.
func (o object) done() []byte {
	if len(o) == 0 {
		return []byte("{}")
	}
	return o
}
