package shape

import (
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/objects"
)

// The members of metadata by which entries nest, as a sub-agent's do under the call
// that started it. Each is an opaque ID that holds within one session. A child may
// come before its parent, and a parent may never come.
const (
	NodeMember   = "node"
	ParentMember = "parent"
)

// NodeOf returns the ID by which an entry's children name it, or "".
func NodeOf(r *objects.Record) string {
	return jsonx.Text(r.Metadata, NodeMember)
}

// ParentOf returns the node that an entry is under, or "".
func ParentOf(r *objects.Record) string {
	return jsonx.Text(r.Metadata, ParentMember)
}
