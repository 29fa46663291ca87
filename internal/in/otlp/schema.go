package otlp

import (
	"errors"
	"fmt"
)

// messageType is one of opentelemetry-proto's messages, or a type of scalar.
type messageType uint8

const (
	unread messageType = iota

	textType
	bytesType
	idType
	boolType
	intType
	enumType
	countType
	flagsType
	timeType
	doubleType

	tracesRequest
	logsRequest
	metricsRequest
	resourceSpans
	resourceLogs
	scopeSpans
	scopeLogs
	resourceMessage
	scopeMessage
	spanMessage
	eventMessage
	linkMessage
	statusMessage
	logMessage
	keyValue
	anyValue
	arrayValue
	keyValueList
)

func (t messageType) isMessage() bool { return t >= tracesRequest }

func (t messageType) wire() wireType {
	switch t {
	case boolType, intType, enumType, countType:
		return varintWire
	case timeType, doubleType:
		return fixed64Wire
	case flagsType:
		return fixed32Wire
	default:
		return bytesWire
	}
}

// member describes a field.
type member struct {
	// name is the one in JSON.
	name     string
	of       messageType
	repeated bool
}

// schema has the fields that are read of each message, by their numbers.
var schema = [...][]member{
	tracesRequest:   {1: {"resourceSpans", resourceSpans, true}},
	logsRequest:     {1: {"resourceLogs", resourceLogs, true}},
	resourceSpans:   {1: {"resource", resourceMessage, false}, 2: {"scopeSpans", scopeSpans, true}},
	resourceLogs:    {1: {"resource", resourceMessage, false}, 2: {"scopeLogs", scopeLogs, true}},
	scopeSpans:      {1: {"scope", scopeMessage, false}, 2: {"spans", spanMessage, true}},
	scopeLogs:       {1: {"scope", scopeMessage, false}, 2: {"logRecords", logMessage, true}},
	resourceMessage: {1: {"attributes", keyValue, true}},
	scopeMessage:    {1: {"name", textType, false}},
	spanMessage: {
		1: {"traceId", idType, false}, 2: {"spanId", idType, false}, 4: {"parentSpanId", idType, false},
		5: {"name", textType, false}, 6: {"kind", enumType, false},
		7: {"startTimeUnixNano", timeType, false}, 8: {"endTimeUnixNano", timeType, false},
		9: {"attributes", keyValue, true}, 10: {"droppedAttributesCount", countType, false},
		11: {"events", eventMessage, true}, 12: {"droppedEventsCount", countType, false},
		13: {"links", linkMessage, true}, 15: {"status", statusMessage, false}, 16: {"flags", flagsType, false},
	},
	eventMessage:  {1: {"timeUnixNano", timeType, false}, 2: {"name", textType, false}, 3: {"attributes", keyValue, true}},
	linkMessage:   {1: {"traceId", idType, false}, 2: {"spanId", idType, false}, 4: {"attributes", keyValue, true}},
	statusMessage: {2: {"message", textType, false}, 3: {"code", enumType, false}},
	logMessage: {
		1: {"timeUnixNano", timeType, false}, 2: {"severityNumber", enumType, false}, 3: {"severityText", textType, false},
		5: {"body", anyValue, false}, 6: {"attributes", keyValue, true}, 7: {"droppedAttributesCount", countType, false},
		9: {"traceId", idType, false}, 10: {"spanId", idType, false},
		11: {"observedTimeUnixNano", timeType, false}, 12: {"eventName", textType, false},
	},
	keyValue: {1: {"key", textType, false}, 2: {"value", anyValue, false}},
	anyValue: {
		stringValue: {"stringValue", textType, false}, boolValue: {"boolValue", boolType, false},
		intValue: {"intValue", intType, false}, doubleValue: {"doubleValue", doubleType, false},
		listValue: {"arrayValue", arrayValue, false}, mapValue: {"kvlistValue", keyValueList, false},
		bytesValue: {"bytesValue", bytesType, false},
	},
	arrayValue:   {1: {"values", anyValue, true}},
	keyValueList: {1: {"values", keyValue, true}},
}

// maxDepth is how deeply messages may nest. A level of a structured value takes three.
const maxDepth = 300

var errTooDeep = errors.New("values are nested more than 300 messages deep")

// census counts a request's messages by type.
type census [len(schema)]int

// check makes sure that a message, and each in it, is well formed.
func (c *census) check(message []byte, t messageType, depth int) (err error) {
	if c[t]++; depth > maxDepth {
		return errTooDeep
	}
	var f field
	for members := schema[t]; len(message) > 0; {
		if message, err = f.next(message); err != nil {
			return err
		} else if int(f.number) >= len(members) {
			continue
		}
		switch m := &members[f.number]; {
		case m.of == unread:
		case f.wire != m.of.wire():
			return inside(m.name, fmt.Errorf("its wire type is %d and not %d", f.wire, m.of.wire()))
		case m.of.isMessage():
			if err := c.check(f.bytes, m.of, depth+1); err != nil {
				return inside(m.name, err)
			}
		}
	}
	return nil
}

// inside says in which field an error lies.
func inside(name string, err error) error {
	if errors.Is(err, errTooDeep) {
		return err
	}
	return fmt.Errorf("%s: %w", name, err)
}
