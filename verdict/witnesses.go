package verdict

import "fmt"

// Witnesses is what came of a witness policy.
type Witnesses struct {
	// Unwitnessed counts the entries that no checkpoint with a quorum covers.
	Unwitnessed uint64 `json:"unwitnessed_entries"`
	// Answers has one for each witness that has a URL.
	Answers []WitnessAnswer `json:"answers"`
}

// WitnessOutcome says how a witness's last checkpoint relates to the repository.
type WitnessOutcome string

// The outcomes. Fork and rollback fail the verdict.
const (
	WitnessAgrees      WitnessOutcome = "agrees"
	WitnessAhead       WitnessOutcome = "ahead"    // it has seen more than this copy, which is not the home
	WitnessRollback    WitnessOutcome = "rollback" // it has seen more than the home
	WitnessFork        WitnessOutcome = "fork"
	WitnessUnavailable WitnessOutcome = "unavailable" // no usable answer
)

// WitnessAnswer is what one witness said when it was asked.
type WitnessAnswer struct {
	// Witness is its name in the policy.
	Witness string         `json:"witness"`
	Outcome WitnessOutcome `json:"outcome"`
	// Checkpoint is the size of the last that it cosigned, if it told.
	Checkpoint uint64 `json:"checkpoint,omitempty"`
	Message    string `json:"message,omitempty"`
}

// Remarks returns what a verdict's first line must say of them.
func (w *Witnesses) Remarks() (remarks []string) {
	if w == nil {
		return nil
	}
	outcomes := map[WitnessOutcome]int{}
	for _, answer := range w.Answers {
		outcomes[answer.Outcome]++
	}
	if w.Unwitnessed > 0 {
		remarks = append(remarks, fmt.Sprintf("%d not witnessed", w.Unwitnessed))
	}
	if outcomes[WitnessAhead] > 0 {
		remarks = append(remarks, "this copy is behind a witness")
	}
	switch asked, silent := len(w.Answers), outcomes[WitnessUnavailable]; {
	case asked == 0:
		remarks = append(remarks, "no witness asked")
	case silent == asked:
		remarks = append(remarks, "no witness answered")
	case silent > 0:
		remarks = append(remarks, fmt.Sprintf("%d of %d witnesses answered", asked-silent, asked))
	}
	return remarks
}
