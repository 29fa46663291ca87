package remote

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/readfs"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/mirror"
	"github.com/dsmlog/dsm/internal/engine/store"
)

// errSuspect is what work returns for a failed verdict, which may be a stale listing's fault.
var errSuspect = errors.New("the verdict fails")

// readHTTP looks twice at a failure, since a web server shows no single moment
// of a repository. It calls nothing damage that an outdated listing would explain.
func (s *session) readHTTP(a address, work func(*store.Store) error) error {
	looked, missing := false, map[string]bool{}
	return untilSteady(a, func() error {
		w := &webSource{session: s, url: a.text, missing: missing}
		defer w.park("", nil)
		return s.open(readfs.New(a.text, w), func(origin *store.Store) error {
			s.atHome = !origin.Reader().IsMirror() && !w.hidesRole.Load()
			err := work(origin)
			if !isFinal(err) && !errors.Is(err, errSuspect) || mirror.IsConflict(err) { // which rests on the pin, and has left its proof
				return err
			} else if !looked {
				looked = true
				return errMoved
			}
			gap, gapErr := origin.Reader().Unlisted()
			if gap != "" {
				return fmt.Errorf("%s cannot be read over HTTP: %s. Either the pack is lost, or cache/list is out of date, which dsm gc there mends", a.text, gap)
			} else if gapErr != nil {
				return gapErr
			}
			return err
		})
	})
}

// webSource is a repository's directory on a static web server.
type webSource struct {
	*session
	url string
	// hidesRole means that the server will not say whether it holds a mirror.
	hidesRole atomic.Bool
	// refusesShort means that it has refused the end of a file for being longer than the file.
	refusesShort atomic.Bool

	mu sync.Mutex
	// missing files have been asked for in vain, whatever a listing says.
	missing map[string]bool
	// parked is what the last call, a Stat, opened. An Open nearly always follows.
	parked     *webFile
	parkedName string
}

// park keeps a file, or none, and returns the one that it had if that has the same name.
func (w *webSource) park(name string, file *webFile) *webFile {
	w.mu.Lock()
	defer w.mu.Unlock()
	old, oldName := w.parked, w.parkedName
	if w.parked, w.parkedName = file, name; old == nil || file == nil && name == oldName {
		return old
	}
	disk.Close(old)
	return nil
}

func (w *webSource) Stat(name string) (fs.FileInfo, error) {
	file, err := w.get(name)
	if err != nil {
		w.park("", nil)
		return nil, err
	}
	w.park(name, file)
	return readfs.Entry{Name: path.Base(name), Size: file.size, Version: file.version}.Info(), nil
}

func (w *webSource) Open(name string) (_ io.ReaderAt, _ int64, err error) {
	file := w.park(name, nil)
	if file == nil {
		if file, err = w.get(name); err != nil {
			return nil, 0, err
		}
	}
	return file, file.size, nil
}

func (w *webSource) get(name string) (*webFile, error) {
	if !chain.Shown(name) {
		return nil, readfs.NotExist(name)
	}
	file, err := w.openFile(name)
	if name == chain.MirrorFile && errors.Is(err, errForbidden) {
		w.hidesRole.Store(true)
		return nil, readfs.NotExist(name)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.missing[name] = disk.Missing(err)
	return file, err
}

// ReadDir gives only what the engine cannot guess. The journal names the shards.
func (w *webSource) ReadDir(dir string) (entries []fs.FileInfo, err error) {
	w.park("", nil)
	name, listed := chain.ListingPath(dir)
	if !listed {
		return nil, nil
	}
	file, err := w.openFile(name)
	if disk.Missing(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	if file.size > chain.MaxListing {
		return nil, fmt.Errorf("%s/%s is past the limit of %d MiB", w.url, name, chain.MaxListing>>20)
	}
	text, err := io.ReadAll(io.NewSectionReader(file, 0, file.size))
	if err != nil {
		return nil, err
	}
	for _, name := range slices.Compact(slices.Sorted(strings.FieldsSeq(string(text)))) {
		if there, err := w.mayExist(dir, name); err != nil {
			return nil, err
		} else if there {
			entries = append(entries, readfs.Entry{Name: name}.Info())
		}
	}
	return entries, nil
}

func (w *webSource) mayExist(dir, name string) (bool, error) {
	w.mu.Lock()
	missing := w.missing[dir+"/"+name]
	w.mu.Unlock()
	if !isPlainName(name) || !missing {
		return isPlainName(name), nil
	}
	file, err := w.get(dir + "/" + name)
	if disk.Missing(err) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	return true, file.Close()
}

// isPlainName reports whether a name from another place could be one of a repository's.
func isPlainName(name string) bool {
	return name != "" && len(name) <= 255 && name[0] != '.' && !strings.ContainsFunc(name, func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && !strings.ContainsRune("._-", r)
	})
}

// cutOff describes a transfer that ended early. It hides the cause's identity: an
// EOF must not pass for the end of a file, nor a missing socket for a missing file.
func cutOff(ctx context.Context, what string, cause error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return fmt.Errorf("reading %s: %s", what, cause.Error())
}
