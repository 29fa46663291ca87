package local

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/objects"
)

// maxTips bounds a shard's tips. It has more than one after a loss, which the
// tips written since must not hide.
const maxTips = 16

// Tip is the end of a commit that this user made durable.
type Tip struct {
	Size uint64
	ID   objects.ID
	Time time.Time
	// Cuts is how many truncations of the shard were on record. A later one may excuse the tip.
	Cuts int
	// Lost is 0 until a writer finds the tip gone, and then how many entries went at least.
	Lost uint64
	// Told says that a gap entry has reported the loss.
	Told bool
}

const tipFormat = "%d %s %d %d %d %t"

func encodeTips(tips []Tip) []byte {
	fields := make([]string, len(tips))
	for i, t := range tips {
		fields[i] = fmt.Sprintf(tipFormat, t.Size, t.ID, t.Time.UnixMicro(), t.Cuts, t.Lost, t.Told)
	}
	return encodeFields(fields)
}

func decodeTips(data []byte) (tips []Tip) {
	for _, field := range decodeFields(data) {
		var t Tip
		var id string
		var micros int64
		_, err := fmt.Sscanf(field, tipFormat, &t.Size, &id, &micros, &t.Cuts, &t.Lost, &t.Told)
		if err == nil && t.Size > 0 && t.Cuts >= 0 && t.ID.UnmarshalText([]byte(id)) == nil {
			t.Time = time.UnixMicro(micros).UTC()
			tips = append(tips, t)
		}
	}
	return tips
}

// The suffix keeps a name legal on Windows.
const tipsSuffix = ".tips"

func (m *Mark) tipsFile(shard string) string { return filepath.Join(m.dir, "tips", shard+tipsSuffix) }

// Shards returns the shards that have tips, the journal among them.
func (m *Mark) Shards() (names []string) {
	if m == nil {
		return nil
	}
	entries, _ := os.ReadDir(filepath.Join(m.dir, "tips"))
	for _, entry := range entries {
		if name, ok := strings.CutSuffix(entry.Name(), tipsSuffix); ok && objects.CheckShardName(name) == nil {
			names = append(names, name)
		}
	}
	return names
}

// Tips returns a shard's tips, oldest first. A nil mark has none.
func (m *Mark) Tips(shard string) []Tip {
	if m == nil {
		return nil
	}
	// A read beside a write may be torn, and must not hide a loss.
	for range 3 {
		if data := readSmall(m.tipsFile(shard)); len(data) == 0 {
			break
		} else if tips := decodeTips(data); tips != nil {
			return tips
		}
	}
	return nil
}

// Update replaces a shard's tips by what change makes of them. It overwrites the
// file in place and does not sync, since each commit may call it.
func (m *Mark) Update(shard string, change func([]Tip) []Tip) error {
	name := m.tipsFile(shard)
	file, err := disk.OpenRegular(name, os.O_RDWR|os.O_CREATE, 0o600)
	// Not MkdirAll: a mark that was forgotten meanwhile stays forgotten.
	if disk.Missing(err) {
		_ = os.Mkdir(filepath.Dir(name), 0o700)
		file, err = disk.OpenRegular(name, os.O_RDWR|os.O_CREATE, 0o600)
	}
	if err != nil {
		return err
	}
	defer disk.Close(file)
	if err := disk.LockBriefly(file); err != nil {
		return err
	}
	data := make([]byte, 256*maxTips)
	n, _ := file.ReadAt(data, 0)
	old := decodeTips(data[:n])
	tips := change(slices.Clone(old))
	if excess := len(tips) - maxTips; excess > 0 { // the first losses and the newest tips stay
		tips = slices.Delete(tips, maxTips/2, maxTips/2+excess)
	}
	if slices.Equal(tips, old) {
		return nil
	}
	_, err = file.WriteAt(encodeTips(tips), 0)
	return errors.Join(err, file.Close())
}
