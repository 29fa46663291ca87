package store

import (
	"cmp"
	"fmt"
	"path"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pin"
)

// TransactReserved is [Store.Transact] for a reserved shard other than the
// journal. decide is told which key will sign. If alone is set, the writers of
// all other shards wait too, so what decide reads of them still holds.
func (s *Store) TransactReserved(shard string, alone bool, decide func(signer *keys.Private) ([]Event, error)) ([]objects.ID, error) {
	if shard == journal.Shard || !objects.Reserved(shard) {
		return nil, fault.Invalid("%q is not a reserved shard that takes events", shard)
	}
	w, err := s.anyWriterOf(shard)
	if err != nil {
		return nil, err
	}
	return w.transact(access(alone), func(Position) ([]Event, error) {
		if w.key == nil {
			return nil, ErrUnsigned
		}
		return decide(w.key)
	})
}

// SignerOf returns the key with which this handle appends to a shard, and its agent.
func (s *Store) SignerOf(shard string) (key *keys.Private, agent string, err error) {
	state, err := s.soundJournal()
	if err != nil {
		return nil, "", err
	}
	if key, err = s.signer(state, shard); key == nil {
		return nil, "", cmp.Or(err, ErrUnsigned)
	}
	known, _ := state.Key(key.Public())
	return key, known.Agent, nil
}

// HasStarted reports whether the journal knows of a first entry of the shard.
func (s *View) HasStarted(shard string) (bool, error) {
	state, err := s.soundJournal()
	return err == nil && !state.Shard(shard).First.IsZero(), err
}

// Fingerprint changes whenever a pin or a pack of the shards is written to. It
// reads names, sizes and times, and no content.
func (s *Files) Fingerprint(shards ...string) (objects.ID, error) {
	var text []byte
	for _, shard := range shards {
		listed, err := disk.List(s.FS, packDir(shard))
		if err != nil {
			return objects.ID{}, err
		}
		if info, err := s.FS.Lstat(pin.Path(shard)); err == nil {
			listed = append(listed, info)
		} else if !disk.Missing(err) {
			return objects.ID{}, err
		}
		for _, file := range listed {
			text = fmt.Appendf(text, "%s %q %d %d\n", shard, file.Name(), file.Size(), file.ModTime().UnixNano())
		}
	}
	return objects.Sum(text), nil
}

// ReadCache returns what [Store.WriteCache] kept, or nil. Anyone who can write
// the directory may have put it there.
func (s *Files) ReadCache(name string) []byte {
	data, _ := disk.ReadFile(s.FS, path.Join(cacheDir, name), maxSettings)
	return data
}

// WriteCache keeps data that can be made again, so a failure costs only time.
func (s *Files) WriteCache(name string, data []byte) {
	_ = disk.WriteCache(s.FS, path.Join(cacheDir, name), data)
}
