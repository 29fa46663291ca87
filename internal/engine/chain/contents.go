package chain

import (
	"bytes"
	"encoding/json"

	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

// contents is what a verdict needs of bodies, besides their hashes.
type contents struct {
	Attachments []Attachment
	Gaps        []gap
}

// Attachment is a blob, and the entry that attaches it.
type Attachment struct {
	objects.Blob
	Seq uint64
}

type gap struct{ Seq, Lost uint64 }

// add parses a body only if that may have something to say.
func (c *contents) add(r *objects.Record) {
	body := &r.Body
	if r.Content == nil && !r.Erased {
		if r.Type != shape.TypeGap && !MayAttach(r.RawBody) {
			return
		}
		if body = new(objects.Body); body.Parse(r.RawBody) != nil {
			return
		}
	}
	for _, blob := range body.Blobs {
		c.Attachments = append(c.Attachments, Attachment{blob, r.Seq})
	}
	if r.Type == shape.TypeGap {
		var content struct {
			Lost uint32 `json:"lost"`
		}
		_ = json.Unmarshal(body.Content, &content) // with no count, at least one was lost
		c.Gaps = append(c.Gaps, gap{r.Seq, max(uint64(content.Lost), 1)})
	}
}

// MayAttach costs the usual body nothing: the list of blobs follows the metadata,
// so a body that ends with that has none.
func MayAttach(body []byte) bool {
	return !bytes.HasSuffix(body, []byte("}}")) && bytes.Contains(body, []byte(`"blobs"`))
}

func (c *contents) join(other *contents) {
	c.Attachments, c.Gaps = append(c.Attachments, other.Attachments...), append(c.Gaps, other.Gaps...)
}
