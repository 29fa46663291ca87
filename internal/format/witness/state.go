package witness

import (
	"encoding/hex"
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/go-git/go-billy/v5"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/checkpoint"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
)

// The private key lies beside the state, since a witness that has forgotten what
// it cosigned must not go on under the same key.
const (
	identityFile   = "witness"
	lockFile       = "lock"
	logsDir        = "logs"
	checkpointFile = "checkpoint"
	keyExt         = ".vkey"
	ignoreFile     = ".gitignore"

	maxNote = 64 << 10
)

// State is a witness's directory: its key, the logs that it serves, and the last
// checkpoint of each.
type State struct {
	fs   billy.Filesystem
	name string
	key  *keys.Private
}

// Init makes a witness in dir. For one of that name that is there, it is [Open].
func Init(dir, name string) (*State, error) {
	if !checkpoint.ValidName(name) {
		return nil, fault.Invalid("the name %q is empty, or holds a space, a plus sign or a control character", name).
			WithHint("use a name such as example.com/witness")
	}
	dir, err := disk.Abs(dir)
	if err == nil {
		err = disk.MakeRoot(dir, 0o700)
	}
	if err != nil {
		return nil, err
	}
	s := &State{fs: disk.Dir(dir), name: name, key: keys.Generate()}
	if err := s.hideFromGit(); err != nil {
		return nil, err
	}
	switch existing, err := Open(dir); {
	case err == nil && existing.name != name:
		return nil, fault.Refused("%s already holds the witness %s", dir, existing.name)
	case !errors.Is(err, fault.ErrNotFound):
		return existing, err
	}
	if err := errors.Join(keys.NewRing(dir).Save(s.key), disk.MakeDir(s.fs, disk.TempDir)); err != nil {
		return nil, err
	}
	return s, disk.WriteFile(s.fs, identityFile, fmt.Appendf(nil, "%s %s\n", name, s.key.Public()))
}

// hideFromGit keeps git from committing the private key, and from rolling back what
// the witness has seen. In a folder that holds other things it hides only its own.
func (s *State) hideFromGit() error {
	entries, err := disk.List(s.fs, ".")
	if err != nil {
		return err
	}
	own := []string{identityFile, lockFile, logsDir, disk.TempDir, "*.pem"}
	text := "*\n"
	for _, entry := range entries {
		if entry.Name() == ignoreFile {
			return nil
		}
		if !slices.Contains(own, entry.Name()) && filepath.Ext(entry.Name()) != ".pem" {
			text = "/" + strings.Join(own, "\n/") + "\n"
		}
	}
	return disk.WriteFile(s.fs, ignoreFile, []byte(text))
}

// Open returns the witness in dir.
func Open(dir string) (*State, error) {
	root, err := disk.Abs(dir)
	if err != nil {
		return nil, err
	}
	s := &State{fs: disk.Dir(root)}
	identity, err := disk.ReadFile(s.fs, identityFile, maxNote)
	if disk.Missing(err) {
		return nil, fault.NotFound("there is no witness in %s", dir).WithHint("make one with: dsm witness init NAME --state %s", dir)
	} else if err != nil {
		return nil, err
	}
	name, digits, _ := strings.Cut(strings.TrimSpace(string(identity)), " ")
	public, err := keys.ParsePublic(digits)
	if err != nil || !checkpoint.ValidName(name) {
		return nil, fault.Damaged("the file %q in %s does not hold a name and a key", identityFile, dir)
	}
	s.name = name
	s.key, err = keys.NewRing(dir).Load(public)
	return s, err
}

// Key returns the verifier key that a policy file takes.
func (s *State) Key() string { return checkpoint.WitnessKeyOf(s.name, s.key.Public()) }

func originHash(origin string) string {
	sum := objects.Sum([]byte(origin))
	return hex.EncodeToString(sum[:])
}

func logDir(origin string) string { return path.Join(logsDir, originHash(origin)) }

func keyFile(key checkpoint.LogKey) string {
	return path.Join(logDir(key.Origin), key.Fingerprint()+keyExt)
}

// Add lets a key submit checkpoints of its origin. A running server sees it at once.
func (s *State) Add(key checkpoint.LogKey) error {
	if err := disk.MakeDir(s.fs, logDir(key.Origin)); err != nil {
		return err
	}
	return disk.WriteFile(s.fs, keyFile(key), []byte(key.String()+"\n"))
}

// Remove undoes Add. What was cosigned for the origin is remembered.
func (s *State) Remove(key checkpoint.LogKey) error {
	if _, err := s.fs.Lstat(keyFile(key)); disk.Missing(err) {
		return fault.NotFound("the witness does not have the key %s", key)
	}
	return disk.Remove(s.fs, keyFile(key))
}

// Log is what a witness knows of one origin.
type Log struct {
	Origin string
	Keys   []checkpoint.LogKey
	// Last is nil until a checkpoint has been cosigned.
	Last *checkpoint.Checkpoint
}

// Size returns that of the last checkpoint cosigned, or 0.
func (l Log) Size() uint64 {
	if l.Last == nil {
		return 0
	}
	return l.Last.Size
}

// Logs returns every origin that has a key or a checkpoint.
func (s *State) Logs() (logs []Log, err error) {
	dirs, err := disk.List(s.fs, logsDir)
	for _, dir := range dirs {
		log, err := s.load(path.Join(logsDir, dir.Name()))
		if err != nil {
			return nil, err
		}
		if log.Origin != "" {
			logs = append(logs, log)
		}
	}
	return logs, err
}

// load fails on a damaged file. Taking one for absent would let any history in.
func (s *State) load(dir string) (log Log, err error) {
	files, err := disk.List(s.fs, dir)
	for _, file := range files {
		name := path.Join(dir, file.Name())
		if file.Name() != checkpointFile && path.Ext(name) != keyExt {
			continue
		}
		data, err := disk.ReadFile(s.fs, name, 2*maxNote)
		if err != nil {
			return log, err
		}
		if !s.take(&log, name, data) || logDir(log.Origin) != dir {
			return log, fault.Damaged("the witness's file %s is damaged", name)
		}
	}
	return log, err
}

func (s *State) take(log *Log, name string, data []byte) (sound bool) {
	if path.Ext(name) == keyExt {
		key, err := checkpoint.ParseLogKey(strings.TrimSpace(string(data)))
		log.Origin, log.Keys = key.Origin, append(log.Keys, key)
		return err == nil
	}
	last, parseErr := checkpoint.Parse(data)
	own, keyErr := checkpoint.ParseWitnessKey(s.Key())
	if parseErr != nil || keyErr != nil {
		return false
	}
	cosignature, _ := last.CosignedBy(own)
	log.Origin, log.Last = last.Origin, last
	return cosignature != nil
}
