package memory

import (
	"bytes"

	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

// mayHaveOtherNames is a quick test that is true of every imported record's body.
func mayHaveOtherNames(body []byte) bool {
	return !bytes.HasSuffix(body, []byte(`,"metadata":{}}`)) && (bytes.Contains(body, []byte(`"source_id"`)) || bytes.Contains(body, []byte(`"aka"`)))
}

// importedNames reads the other names off a body that is laid out as an import
// writes it. Parsing the body instead would cost more than verifying it.
func importedNames(body []byte) (aka, sourceID []byte, ok bool) {
	const sourceKey = `"source_id":"`
	if !bytes.HasSuffix(body, []byte(`"}`)) {
		return nil, nil, false
	}
	head, tail, _ := bytes.Cut(body, []byte(`},"aka":"`))
	aka, _, ok = bytes.Cut(tail, []byte(`","original":"`))
	at := bytes.LastIndex(head, []byte(sourceKey))
	if !ok || at < 1 || head[at-1] != ',' && head[at-1] != '{' {
		return nil, nil, false
	}
	sourceID, ok = bytes.CutSuffix(head[at+len(sourceKey):], []byte(`"`))
	return aka, sourceID, ok && !bytes.ContainsAny(aka, `"\`) && !bytes.ContainsAny(sourceID, `"\`)
}

// needsParsing is true of the bodies from which otherNames cannot read them.
func needsParsing(body []byte) bool {
	_, _, imported := importedNames(body)
	return !imported && mayHaveOtherNames(body)
}

// otherNames returns the names of a record that was read under needsParsing.
func otherNames(r *objects.Record) (aka, sourceID string) {
	if r.Content == nil {
		if aka, sourceID, ok := importedNames(r.RawBody); ok {
			return string(aka), string(sourceID)
		}
	}
	return r.Aka, shape.SourceID(r)
}
