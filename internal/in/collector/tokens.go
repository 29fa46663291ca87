package collector

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-git/go-billy/v5"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/in/client"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
)

const (
	// idDigits of its hash name a token.
	idDigits = 12
	// servedFile, in the repository, says where the latest collector took its tokens from. That folder
	// says the same in servedMark, by which it is known under any path, as outside a container.
	servedFile, servedMark = chain.UnsharedDir + "/tokens", "served"
)

// Token is what the bearer of a token may do.
type Token struct {
	ID    string `json:"id"`
	Agent string `json:"agent"`
	// Shards are names or patterns, in which * is any text.
	Shards []string  `json:"shards"`
	Added  time.Time `json:"added"`

	path string
}

func (t *Token) permit(shard string) error {
	if err := objects.CheckShardName(shard); err != nil {
		return err
	} else if objects.Reserved(shard) || !(journal.Key{Shards: t.Shards}).Covers(shard) {
		return fault.Refused("the token was not given the shard %q", shard).WithHint("it has: %s", strings.Join(t.Shards, ", "))
	}
	return nil
}

// stands reports whether the token has not been revoked.
func (t *Token) stands() (bool, error) {
	if t.path == "" {
		return true, nil
	}
	_, err := os.Lstat(t.path)
	if disk.Missing(err) {
		return false, nil
	}
	return err == nil, err
}

// Tokens are those of one repository. Each is a file beside the private keys, which has the
// token's hash for its name and never changes. So nothing is locked, and a revocation holds at once.
type Tokens struct {
	dir string
	// trail is the repository's directory.
	trail billy.Filesystem
	// read has a *Token for each hash that has been shown.
	read sync.Map
}

// TokensOf returns a repository's tokens.
func TokensOf(s *store.Store) (*Tokens, error) {
	state, err := s.Reader().OwnJournal()
	if err != nil {
		return nil, err
	}
	ring := keys.NewRing(s.Options.KeyDir)
	if s.Options.KeyDir == "" {
		ring, err = keys.DefaultRing()
	}
	return &Tokens{trail: s.Files().FS, dir: filepath.Join(filepath.Dir(ring.Path(keys.Public{})), "tokens", hex.EncodeToString(state.Identity.ID[:]))}, err
}

// markServed notes that these are the tokens that count. If it cannot, nothing is noted.
func (ts *Tokens) markServed() {
	path, _ := disk.Abs(ts.dir) // only a message needs it
	note := append(jsonx.Quote(nil, path), '\n')
	if disk.MakePrivateRoot(ts.dir) != nil || disk.WriteFile(disk.Dir(ts.dir), servedMark, note) != nil || disk.WriteFile(ts.trail, servedFile, note) != nil {
		_ = ts.trail.Remove(servedFile)
	}
}

// Unserved returns an error if the repository's collector takes its tokens from elsewhere, as from another user.
func (ts *Tokens) Unserved() error {
	note, _ := disk.ReadFile(ts.trail, servedFile, 64<<10) // none has run yet
	var path string
	if mark, _ := os.ReadFile(filepath.Join(ts.dir, servedMark)); json.Unmarshal(note, &path) != nil || string(mark) == string(note) {
		return nil
	}
	return fault.Refused("the collector does not read this user's tokens, but those in %q", path).
		WithHint("run this as the collector's user, with its DSM_KEY_DIR; or if the collector is to move here, start it first")
}

// add returns the token, which is never stored. It has 256 random bits, so a plain hash is enough.
func (ts *Tokens) add(agent string, shards []string, bound bool) (string, error) {
	secret := client.NewToken(bound)
	sum := sha256.Sum256([]byte(secret))
	name := hex.EncodeToString(sum[:])
	if err := disk.MakePrivateRoot(ts.dir); err != nil {
		return "", err
	}
	token := Token{ID: name[:idDigits], Agent: agent, Shards: shards, Added: time.Now().UTC().Truncate(time.Second)}
	return secret, disk.ToFile(filepath.Join(ts.dir, name), func(string) error { return nil }, func(w io.Writer) error {
		return json.NewEncoder(w).Encode(token)
	})
}

func (ts *Tokens) load(name string) (*Token, error) {
	t := &Token{path: filepath.Join(ts.dir, name)}
	text, err := os.ReadFile(t.path)
	if err == nil && (json.Unmarshal(text, t) != nil || t.Agent == "") {
		err = fault.Wrap(fmt.Errorf("%s is not the file of a token", t.path)).WithHint("remove it")
	}
	return t, err
}

// find returns nil for a token that is unknown or revoked.
func (ts *Tokens) find(secret string) (*Token, error) {
	sum := sha256.Sum256([]byte(secret))
	if known, ok := ts.read.Load(sum); ok {
		if stands, err := known.(*Token).stands(); !stands {
			ts.read.Delete(sum)
			return nil, err
		}
		return known.(*Token), nil
	}
	t, err := ts.load(hex.EncodeToString(sum[:]))
	if disk.Missing(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	ts.read.Store(sum, t)
	return t, nil
}

// List returns the tokens by agent, the oldest first, and an error for any that cannot be read.
func (ts *Tokens) List() (list []*Token, unread error) {
	files, err := os.ReadDir(ts.dir)
	if err != nil && !disk.Missing(err) {
		return nil, err
	}
	list = []*Token{}
	for _, file := range files {
		if sum, _ := hex.DecodeString(file.Name()); len(sum) != sha256.Size {
			continue
		}
		if t, err := ts.load(file.Name()); err == nil {
			list = append(list, t)
		} else if !disk.Missing(err) {
			unread = errors.Join(unread, err)
		}
	}
	slices.SortFunc(list, func(a, b *Token) int {
		return cmp.Or(cmp.Compare(a.Agent, b.Agent), a.Added.Compare(b.Added), cmp.Compare(a.ID, b.ID))
	})
	return list, unread
}

// Revoke ends each token of an agent, or the one with that ID, and returns them.
func (ts *Tokens) Revoke(who string) ([]*Token, error) {
	list, err := ts.List()
	list = slices.DeleteFunc(list, func(t *Token) bool { return t.Agent != who && t.ID != who })
	if len(list) == 0 {
		// What was typed may be the token itself, so it is not repeated.
		return nil, cmp.Or[error](err, ts.Unserved(), fault.NotFound("no token has that agent or ID").WithHint("see them with: dsm token list"))
	}
	for _, t := range list {
		if failure := os.Remove(t.path); !disk.Missing(failure) {
			err = errors.Join(err, failure)
		}
	}
	return list, errors.Join(err, disk.SyncRoot(ts.dir), ts.Unserved())
}
