package verify

import (
	"errors"
	"fmt"
	"iter"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/format/checkpoint"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/merkle"
	"github.com/dsmlog/dsm/internal/format/tsa"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/verdict"
)

const (
	codeContradicted = "checkpoint_contradicted"
	anchorRemedy     = "restore the repository from a copy, or accept the loss by moving the file and those that start like it out of anchors/"
)

// Anchor is a stored checkpoint, with its cosignatures and timestamps. Those are
// valid under the keys that they name; whose keys count is for [Believed] to say.
type Anchor struct {
	// Checkpoint carries the cosignatures. It is nil if its file is damaged.
	Checkpoint   *checkpoint.Checkpoint
	Signer       keys.Public
	Cosignatures []checkpoint.Cosignature
	Tokens       []*tsa.Token
	// Holds means that an admin signed the checkpoint and the journal starts with its tree.
	Holds bool
	// Superseded means that it does not hold, and a truncation of the journal says why.
	Superseded bool
	// Files are the sound files, the checkpoint first. Findings concern the others.
	Files    []AnchorFile
	Findings []verdict.Finding

	View *Journal
	name AnchorName
}

// AnchorFile is a file of anchors/. It never changes, so a copy of a repository
// takes those that it lacks, after the journal that they speak of.
type AnchorFile struct {
	// Path starts at the repository's root.
	Path string
	Data []byte
}

// Anchors yields the stored checkpoints, largest first, each checked against the
// journal. Damage is in the findings. It fails if the journal does.
func (rd *Reader) Anchors() iter.Seq2[*Anchor, error] {
	return func(yield func(*Anchor, error) bool) {
		list, proven, err := rd.AnchorsAndJournal(rd.Journal)
		if err != nil {
			yield(nil, err)
			return
		}
		proven.openEach(list, func(AnchorName) bool { return true })(yield)
	}
}

// openEach yields the checkpoints that wanted accepts, largest first.
func (v *Journal) openEach(list AnchorList, wanted func(AnchorName) bool) iter.Seq2[*Anchor, error] {
	return func(yield func(*Anchor, error) bool) {
		for name, err := range v.S.anchorNames(list, always) {
			var a *Anchor
			if err == nil && !wanted(name) {
				continue
			} else if err == nil {
				a, err = v.Open(name)
			}
			if !yield(a, err) || err != nil {
				return
			}
		}
	}
}

// AnchorsAndJournal reads in this order so that no checkpoint is newer than the journal.
func (rd *Reader) AnchorsAndJournal(read func() (*Journal, error)) (AnchorList, *Journal, error) {
	list, err := rd.ListAnchors()
	if err != nil {
		return list, nil, err
	}
	proven, err := read()
	return list, proven, err
}

// LastCosigned returns the largest checkpoint that holds and has a cosignature:
// this one, an earlier one, or nil. The newest such is never in a roll.
func (a *Anchor) LastCosigned() (*Anchor, error) {
	if len(a.Cosignatures) > 0 {
		return a, nil
	}
	list, err := a.View.S.ListAnchors()
	if err != nil {
		return nil, err
	}
	for earlier, err := range a.View.openEach(AnchorList{Loose: list.Loose}, func(n AnchorName) bool { return n.Size < a.name.Size && n.has(cosignatureExt) }) {
		if err != nil || earlier.Holds {
			return earlier, err
		}
	}
	return nil, nil
}

// NewestEvidence returns, of the checkpoints up to a size that hold, the largest, and
// each that has witnesses or an authority which no larger one has. Those give the same
// verdict as all of them, under any policy and roots.
func (rd *Reader) NewestEvidence(size uint64) (kept []*Anchor, err error) {
	list, proven, err := rd.AnchorsAndJournal(rd.Journal)
	if err != nil {
		return nil, err
	}
	for a, err := range proven.openEach(list, func(n AnchorName) bool { return n.Size <= size && (kept == nil || len(n.Attached) > 0) }) {
		if err != nil {
			return nil, err
		}
		newWitnesses := !slices.ContainsFunc(kept, func(later *Anchor) bool {
			return !slices.ContainsFunc(a.Cosignatures, func(c checkpoint.Cosignature) bool { return !later.cosignedBy(c.Witness) })
		})
		newAuthority := slices.ContainsFunc(a.Tokens, func(t *tsa.Token) bool {
			return !slices.ContainsFunc(kept, func(later *Anchor) bool { return slices.ContainsFunc(later.Tokens, t.SameSigner) })
		})
		if a.Holds && (newWitnesses || newAuthority) {
			kept = append(kept, a)
		}
	}
	return kept, nil
}

// Open checks a stored checkpoint and its evidence against the journal.
func (v *Journal) Open(name AnchorName) (*Anchor, error) {
	a := &Anchor{View: v, name: name}
	for _, file := range append([]string{name.Path()}, name.Attached...) {
		data, err := v.S.readAnchorFile(name, file)
		if err == nil {
			err = a.take(file, data)
		}
		if errors.Is(err, fault.ErrDamaged) || errors.Is(err, fault.ErrInvalid) {
			a.Findings = append(a.Findings, verdict.Finding{Code: "anchor_damaged", File: name.place(file), Message: err.Error(),
				Hint: "restore the file from a copy, or move it out of anchors/"})
		} else if err != nil {
			return nil, err
		}
		if a.Checkpoint == nil {
			break
		}
	}
	return a, nil
}

// take checks one file and adds what it holds.
func (a *Anchor) take(file string, data []byte) (err error) {
	switch path.Ext(file) {
	case checkpointExt:
		err = a.takeCheckpoint(data)
	case cosignatureExt:
		err = a.takeCosignature(string(data))
	default:
		var token *tsa.Token
		if token, err = tsa.Open(data, []byte(a.Checkpoint.Text)); err == nil {
			a.Tokens = append(a.Tokens, token)
		}
	}
	if err == nil {
		a.Files = append(a.Files, AnchorFile{file, data})
	}
	return err
}

func (a *Anchor) takeCheckpoint(signed []byte) error {
	c, err := checkpoint.Parse(signed)
	if err != nil {
		return err
	}
	signer, known := a.View.signerOf(c)
	contradiction := a.View.contradiction(c)
	if contradiction != nil && !errors.Is(contradiction, fault.ErrDamaged) {
		return contradiction
	}
	if c.Size != a.name.Size || len(c.Signatures) != 1 || contradiction == nil && !known {
		return fault.Damaged("the file is not a checkpoint of that size by an admin of this repository")
	}
	a.Checkpoint, a.Signer, a.Holds = c, signer, contradiction == nil
	a.Superseded = !a.Holds && slices.ContainsFunc(a.View.History(journal.Shard).Cuts, func(cut journal.Cut) bool {
		return cut.NewSize < c.Size && c.Size <= cut.OldSize
	})
	if !a.Holds && !a.Superseded {
		a.Findings = append(a.Findings, verdict.Finding{Code: codeContradicted, File: a.name.place(a.name.Path()), Message: contradiction.Error(), Hint: anchorRemedy})
	}
	return nil
}

func (a *Anchor) takeCosignature(text string) error {
	vkey, line, _ := strings.Cut(text, "\n")
	witness, err := checkpoint.ParseWitnessKey(vkey)
	if err != nil {
		return err
	}
	cosigned, err := checkpoint.Parse([]byte(a.Checkpoint.Text + "\n" + line))
	if err != nil {
		return err
	}
	cosignature, err := cosigned.CosignedBy(witness)
	if cosignature == nil {
		return errors.Join(err, fault.Damaged("the file holds no cosignature by the key that it names"))
	}
	if !a.cosignedBy(witness) {
		a.Cosignatures, a.Checkpoint = append(a.Cosignatures, *cosignature), a.Checkpoint.With(cosignature.Signature)
	}
	return nil
}

func (a *Anchor) cosignedBy(witness checkpoint.WitnessKey) bool {
	return slices.ContainsFunc(a.Cosignatures, func(c checkpoint.Cosignature) bool { return c.Witness.String() == witness.String() })
}

// AddCosignature stores a cosignature, unless the witness's first is there already.
func (a *Anchor) AddCosignature(c checkpoint.Cosignature) error {
	if a.cosignedBy(c.Witness) {
		return nil
	}
	return a.attach(cosignatureExt, []byte(c.Witness.String()+"\n"+checkpoint.Line(c.Signature)))
}

// AddToken stores a timestamp of the checkpoint's text.
func (a *Anchor) AddToken(token *tsa.Token) error { return a.attach(tokenExt, token.Reply) }

func (a *Anchor) attach(ext string, data []byte) error {
	file := fmt.Sprintf("%s/%s.%s%s", chain.AnchorsDir, a.name.stem, nameDigest(data), ext)
	if err := a.take(file, data); err != nil {
		return err
	}
	return a.View.S.writeAnchorFile(file, data)
}

// Covers returns how many of a shard's entries the checkpoint vouches for. It needs the whole journal.
func (a *Anchor) Covers(shard string) uint64 {
	switch {
	case !a.Holds:
		return 0
	case shard == journal.Shard:
		return a.Checkpoint.Size
	}
	return LastHead(a.View.History(shard), a.Checkpoint.Size).Size
}

// ProveFrom proves that the checkpoint extends the journal's first entries.
func (a *Anchor) ProveFrom(size uint64) (merkle.Proof, error) {
	return a.View.Tree.Consistency(size, a.Checkpoint.Size)
}

// SaveCheckpoint stores a checkpoint beside those that are known.
func (v *Journal) SaveCheckpoint(c *checkpoint.Checkpoint, known AnchorList) (*Anchor, error) {
	name := checkpointName(c.Size, c.Note(), known.Loose)
	if err := v.S.writeAnchorFile(name.Path(), c.Note()); err != nil {
		return nil, err
	}
	return v.Open(name)
}

// MustExtendAnchors keeps an admin from signing a fork of the last checkpoint.
func (v *Journal) MustExtendAnchors(list AnchorList) error {
	for name, err := range v.S.anchorNames(list, always) {
		if err != nil {
			return err
		}
		a, err := v.Open(name.bare())
		if err != nil || a.Holds {
			return err
		}
		if a.Checkpoint != nil && !a.Superseded {
			return fault.Damaged("%s: %s", a.Findings[0].File, a.Findings[0].Message).WithHint(anchorRemedy)
		}
	}
	return nil
}

// AnchorInfo is a stored checkpoint at a glance, on the repository's word.
type AnchorInfo struct {
	Size uint64 `json:"size"`
	// State is holds, superseded, contradicted or damaged.
	State     string   `json:"state"`
	Witnesses []string `json:"witnesses,omitempty"`
	// Time is that of the earliest timestamp.
	Time time.Time `json:"timestamp,omitzero"`
	File string    `json:"file"`
}

// Info describes the anchor.
func (a *Anchor) Info() AnchorInfo {
	info := AnchorInfo{Size: a.name.Size, State: "damaged", File: a.name.place(a.name.Path())}
	switch {
	case a.Checkpoint == nil:
		return info
	case a.Superseded:
		info.State = "superseded"
	case !a.Holds:
		info.State = "contradicted"
	case len(a.Findings) == 0:
		info.State = "holds"
	}
	if extent := (Believed{}).Witnessed(a.Checkpoint, a.Cosignatures); extent != nil {
		info.Witnesses = extent.By
	}
	if extent := (Believed{}).Timestamped(a.Checkpoint, a.Tokens); extent != nil {
		info.Time = extent.Time
	}
	return info
}
