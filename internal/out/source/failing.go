package source

import (
	"context"

	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

// Failing stands for a source that could not be opened, before a reader whose answer has a form for errors.
func Failing(err error) verify.Source { return failing{err} }

type failing struct{ err error }

func (f failing) Reader() *verify.Reader                  { return nil }
func (f failing) Shards() ([]view.ShardInfo, error)       { return nil, f.err }
func (f failing) Resolve(string) (*objects.Record, error) { return nil, f.err }

func (f failing) Verify(context.Context, verify.Options) (*verdict.Report, error) { return nil, f.err }

func (f failing) Log(string, chain.Query) view.Records {
	return func(yield func(*objects.Record, error) bool) { yield(nil, f.err) }
}

func (f failing) Follow(_ context.Context, shard string, q chain.Query) view.Records {
	return f.Log(shard, q)
}
