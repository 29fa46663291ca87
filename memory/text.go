package memory

import (
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

// searched returns the JSON of a record that recall looks at, or nil.
func searched(r *objects.Record) []byte {
	switch {
	case r.Encoding != "" || r.Type == shape.TypeStart || r.Type == shape.TypeEnd:
		return nil
	case shape.IsMemory(r.Type):
		if statement := jsonx.Member(r.Content, "statement"); statement != nil {
			return statement
		}
	}
	return r.Content
}
