// Package store is the engine under package repo: it appends, reads, verifies
// and repairs one repository.
//
// Its nouns, beyond those of packages objects and pack:
//
//   - A piece is a stretch of a pack file: a block, or bytes that are not one.
//   - A frame is a piece decoded and checked as far as it can be on its own.
//   - A check follows frames in order and reaches a verdict. Verification,
//     replay of the journal and a writer's look at the tip are all checks.
//   - A tail is the end of a shard, checked, recovered and open for writing.
//
// Readers take no lock and change no byte. docs/architecture.md gives the order
// of locks and writes, and the reasons for it.
package store
