// Package remote copies repositories between places: directories, SSH hosts, web
// servers and S3 buckets.
//
// It only carries bytes. Each place is made to look like a read-only filesystem,
// which package store verifies and copies from as it would a directory.
package remote

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync/atomic"

	"github.com/go-git/go-billy/v5"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/readfs"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/engine/archive"
	"github.com/dsmlog/dsm/internal/engine/mirror"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/keys"
)

// errMoved means that a file was replaced while it was being read.
var errMoved = errors.New("the repository kept changing while it was read")

// maxTries bounds how often work starts again after errMoved.
const maxTries = 6

// Options configures a transfer.
type Options struct {
	mirror.TransferOptions
	// Uploading counts the files of a push to S3. Several goroutines call it.
	Uploading func(done, total uint64)
	// Store configures the mirror that a clone or a push makes.
	Store store.Options
	// Getenv gives the settings of S3 and SSH. The default is os.Getenv.
	// Profiles and roles are always those of the process.
	Getenv func(string) string
	// Stderr gets what ssh says.
	Stderr io.Writer
}

// Result is what a transfer changed, and what it cost.
type Result struct {
	*mirror.Transfer
	URL string `json:"url"`
	// Bytes counts the contents of files, read from the other place or sent to it.
	Bytes int64 `json:"bytes"`
}

// session is one command's dealings with other places.
type session struct {
	Options
	ctx   context.Context
	moved atomic.Int64
	// scanning is shared by the files that are read from afar.
	scanning atomic.Bool
	clients  *clients
	// atHome says that the place that is being read is a repository's home.
	atHome bool
	// origin is set once one on this machine has been read. marked has that read as it
	// is, and so held to this user's mark.
	origin *store.Store
	marked bool
}

func newSession(ctx context.Context, options Options) *session {
	if options.Getenv == nil {
		options.Getenv = os.Getenv
	}
	return &session{Options: options, ctx: ctx, clients: newClients(ctx, options.Getenv)}
}

func (s *session) result(a address, transfer *mirror.Transfer, err error) (*Result, error) {
	if err != nil {
		return nil, err
	}
	return &Result{transfer, a.text, s.moved.Load()}, nil
}

// Clone makes dir a mirror of a repository that rests on one of the keys, or with
// none on any. After a failure that may pass, dir keeps what had arrived, and the
// same call goes on from there.
func Clone(ctx context.Context, url, dir string, trusted []keys.Public, options Options) (*Result, error) {
	from, err := parseAddress(url)
	if err != nil {
		return nil, err
	}
	if err := refuseFile(dir); err != nil {
		return nil, err
	}
	s := newSession(ctx, options)
	_, statErr := os.Lstat(dir)
	var transfer *mirror.Transfer
	made := false
	err = s.read(from, func(origin *store.Store) error {
		copied, err := store.InitMirror(dir, view.MirrorSettings{Origin: from.text, Keys: trusted}, s.Store)
		if err == nil {
			made = disk.Missing(statErr)
			transfer, err = mirror.Fetch(ctx, copied, origin, s.TransferOptions)
		}
		return err
	})
	if made && isFinal(err) && !holdsRepository(dir) { // an origin that is turned down leaves nothing behind
		err = errors.Join(err, os.RemoveAll(dir))
	}
	if err == nil && s.origin != nil {
		noteLoss(s.origin, transfer)
	}
	return s.result(from, transfer, err)
}

// noteLoss tells of a home that is behind its mark. What is left of it may still be
// copied, but the copy has no mark, and so will not say.
func noteLoss(home *store.Store, transfer *mirror.Transfer) {
	if findings, _ := home.Reader().CheckMark(); len(findings) > 0 { // the transfer has read it
		transfer.Notes = append(transfer.Notes, fmt.Sprintf("%s fails its verdict on this machine, which the copy cannot show: %s", home.Dir(), findings[0].Message))
	}
}

func refuseFile(dir string) error {
	if info, err := os.Stat(dir); err == nil && !info.IsDir() {
		return fault.Refused("%s is a file, and a mirror is a directory", dir).WithHint("name a new directory")
	}
	return nil
}

// isFinal reports whether an error is about the evidence, and not about reaching it.
func isFinal(err error) bool {
	return errors.Is(err, fault.ErrDamaged) || errors.Is(err, fault.ErrRefused) || errors.Is(err, fault.ErrUnsupported)
}

// Fetch brings a mirror up to date from url, or if that is empty from its origin.
func Fetch(ctx context.Context, copied *store.Store, url string, options Options) (*Result, error) {
	settings, err := copied.Reader().MirrorSettings()
	if err != nil {
		return nil, err
	}
	if url == "" {
		if url = settings.Origin; url == "" {
			return nil, fault.Refused("%s is pushed to, and has no origin to fetch from", copied.Dir()).WithHint("name one: dsm fetch URL")
		}
	}
	from, err := parseAddress(url)
	if err != nil {
		return nil, err
	}
	s := newSession(ctx, options)
	options.Elsewhere = url != settings.Origin && from.text != settings.Origin
	var transfer *mirror.Transfer
	err = s.read(from, func(origin *store.Store) (err error) {
		transfer, err = mirror.Fetch(ctx, copied, origin, options.TransferOptions)
		return err
	})
	return s.result(from, transfer, err)
}

// Push brings the copy at url up to date, and makes it if need be.
func Push(ctx context.Context, home *store.Store, url string, options Options) (*Result, error) {
	to, err := parseAddress(url)
	if err != nil {
		return nil, err
	}
	s := newSession(ctx, options)
	// The address is noted once the other side answers, and before it is given any body.
	unnoted := false
	note := func() error {
		err := mirror.AddRemote(home, to.text)
		if disk.ReadOnly(err) {
			unnoted, err = true, nil
		}
		return err
	}
	var transfer *mirror.Transfer
	switch to.scheme {
	case overHTTP:
		err = fault.Invalid("%s can only be read", to.text).WithHint("push to the directory that it serves, by a path or over SSH")
	case inS3:
		transfer, err = s.pushS3(home, to, note)
	case overSSH:
		transfer, err = s.pushSSH(home, to, note)
	default:
		err = s.open(s.counted(home), func(origin *store.Store) (err error) {
			transfer, err = s.receive(to.path, origin, note)
			return err
		})
	}
	if err == nil {
		noteLoss(home, transfer)
	}
	if err == nil && unnoted {
		transfer.Notes = append(transfer.Notes, fmt.Sprintf("%s cannot be written, so dsm erase there will not list this copy: keep its address yourself", home.Dir()))
	}
	return s.result(to, transfer, err)
}

// receive is the far side of a push to a directory. It calls accepted before it takes anything.
func (s *session) receive(dir string, origin *store.Store, accepted func() error) (*mirror.Transfer, error) {
	if err := refuseFile(dir); err != nil {
		return nil, err
	}
	copied, err := store.Open(dir, s.Store)
	if errors.Is(err, fault.ErrNotFound) {
		copied, err = store.InitMirror(dir, view.MirrorSettings{}, s.Store)
	}
	if err != nil {
		return nil, err
	}
	settings, err := copied.Reader().MirrorSettings()
	if errors.Is(err, fault.ErrRefused) {
		return nil, fault.Refused("%s is a repository's home, and only a mirror can be pushed to", copied.Dir()).WithHint("name a new directory")
	}
	if err := accepted(); err != nil {
		return nil, err
	}
	// The origin of a copy that is only pushed to is the home.
	options := s.TransferOptions
	options.Elsewhere = origin.Dir() != settings.Origin && (settings.Origin != "" || origin.Reader().IsMirror())
	return mirror.Fetch(s.ctx, copied, origin, options)
}

// read gives work the repository at an address, and may do so again if that changes meanwhile.
func (s *session) read(a address, work func(*store.Store) error) error {
	switch a.scheme {
	case overHTTP:
		return s.readHTTP(a, work)
	case overSSH:
		return s.readSSH(a, work)
	case inS3:
		b, err := s.openBucket(a)
		if err != nil {
			return err
		}
		return s.readS3(b, work)
	}
	if archive.IsFile(a.path) {
		return fault.Refused("%s is a bundle or an archive, and only a repository can be mirrored", a.text).
			WithHint("read it in place, as in: dsm log --data-dir %s", text.Shell(a.text))
	}
	origin, err := store.Open(a.path, s.Store)
	if err != nil {
		return notThere(err)
	}
	if s.atHome, s.origin = origin.Reader().IsHome(), origin; s.marked {
		return work(origin)
	}
	return s.open(s.counted(origin), work)
}

func (s *session) open(files billy.Filesystem, work func(*store.Store) error) error {
	origin, err := store.OpenFS(files, s.Store)
	if err != nil {
		return notThere(err)
	}
	defer origin.Close()
	return work(origin)
}

// notThere drops the advice to run init, which is no help for another place.
func notThere(err error) error {
	if errors.Is(err, fault.ErrNotFound) {
		return fault.NotFound("%w", err).WithHint("give the address of a data directory, such as a .dsm")
	}
	return err
}

// counted is a repository on this machine, seen as any other place is.
func (s *session) counted(r *store.Store) billy.Filesystem {
	return readfs.New(r.Dir(), &localSource{r.Files().FS, &s.moved})
}

// untilSteady repeats work for as long as a file is replaced under it.
func untilSteady(a address, work func() error) error {
	for range maxTries {
		if err := work(); !errors.Is(err, errMoved) {
			return err
		}
	}
	return fmt.Errorf("%s: %w; try again", a.text, errMoved)
}
