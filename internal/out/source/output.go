package source

import (
	"io"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/foreign/daryl"
)

// WriteOutput gives a file what write produces, whole or not at all. It refuses
// a file among the evidence: in a repository, or in a Daryl directory's shards.
func WriteOutput(path string, write func(io.Writer) error) error {
	return disk.ToFile(path, RefuseAmongEvidence, write)
}

// RefuseAmongEvidence is the check that [WriteOutput] makes.
func RefuseAmongEvidence(path string) error {
	if err := chain.RefuseInside(path); err != nil {
		return err
	}
	path, err := disk.RealPath(path)
	if err != nil {
		return err
	}
	if dir := daryl.Around(path); dir != "" {
		return fault.Invalid("%s is inside the Daryl directory %s", path, dir).WithHint("name a place outside it")
	}
	return nil
}
