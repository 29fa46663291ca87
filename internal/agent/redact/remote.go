package redact

import (
	"github.com/dsmlog/dsm/internal/agent/redact/files"
	"github.com/dsmlog/dsm/internal/agent/redact/toolcall"
	"github.com/dsmlog/dsm/internal/base/jsonx"
)

// ForRemote is New for calls on another machine.
func ForRemote(rules Rules) (Redactor, error) {
	r, err := New(rules)
	return r.Remote(), err
}

// Remote returns a redactor whose [Redactor.ForCall] looks at no file.
func (r Redactor) Remote() Redactor {
	r.isRemote = true
	return r
}

// IsOff reports whether it keeps every secret.
func (r Redactor) IsOff() bool { return r.off }

// ForRemoteCall is [Redactor.ForCall] for a call on another machine. It looks at no file,
// since its paths are not this machine's and whoever sent it may read none here. The
// second redactor is for whatever else may quote the call. result may be nil.
func (r Redactor) ForRemoteCall(args, result []byte) (call, quoting Redactor) {
	if r.off {
		return r, r
	}
	var found findings
	t := touch{Redactor: r.learner(&found), finder: files.Finder{Globs: r.files, Remote: true}}
	t.find(args, 0)
	if t.follow(toolcall.Read(args)); t.withheld {
		for text := range jsonx.Texts(result) {
			t.addLines(text)
		}
	}
	quoting = r.knowing(found.values)
	call = quoting
	call.withholds = r.withholds || t.withheld
	return call, quoting
}
