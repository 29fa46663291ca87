package govern

import (
	"encoding/json"
	"fmt"
	"hash/crc32"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/objects"
)

// grounds is the journal on which a standing rests.
type grounds struct {
	At journal.Mark `json:"at"`
	// Says is a digest of all that a verdict on the rules takes from the journal, and of
	// the names, sizes and times of its closed packs.
	Says objects.ID `json:"says"`
	// Open is the length of its open pack, and Sum the checksum of that. Like a file's
	// time, they show an edit that nobody took care to hide.
	Open int    `json:"open"`
	Sum  uint32 `json:"sum"`
}

// groundsSince returns the journal as it is now, and whether it has only grown, by
// records that say nothing of keys or of the rules, as a checkpoint's or a new shard's
// do. Anything else, such as an error, is for Load to look into.
func groundsSince(s *store.Store, earlier grounds) (now grounds, grown bool) {
	proven, err := s.Reader().ResumedJournal()
	if err != nil {
		return grounds{}, false
	}
	files := s.Files()
	says, err1 := json.Marshal([]any{proven.Identity, proven.Keys, proven.Shard(rulesShard)})
	packs, err2 := disk.List(files.FS, chain.PackDir(journal.Shard))
	open, err3 := disk.ReadFile(files.FS, chain.OpenPackPath(journal.Shard), chain.MaxSettings)
	if err1 != nil || err2 != nil || err3 != nil && !disk.Missing(err3) {
		return grounds{}, false
	}
	for _, file := range packs {
		if file.Name() != chain.OpenPackName {
			says = fmt.Appendf(says, "\n%q %d %d", file.Name(), file.Size(), file.ModTime().UnixNano())
		}
	}
	now = grounds{proven.At, objects.Sum(says), len(open), crc32.ChecksumIEEE(open)}
	if now.Says != earlier.Says || now.Open < earlier.Open || crc32.ChecksumIEEE(open[:earlier.Open]) != earlier.Sum || proven.ReadSince(earlier.At) != nil {
		return now, false
	}
	findings, err := s.Reader().CheckMark(rulesShard)
	return now, err == nil && len(findings) == 0
}
