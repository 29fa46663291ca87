// Package crashfs is an in-memory billy.Filesystem for tests that can lose
// power and fail.
//
// It keeps what a program sees apart from what is durable, and promises as
// little as a careful program may assume of a disk:
//
//   - Sync on a file makes its data and size durable, but not its name.
//   - Sync on a directory makes durable the creations and removals in it, and
//     the renames into it.
//   - In a power cut each unsynced change is kept or lost on its own. A rename
//     is atomic, and so is a write within one 512-byte sector. A file that was
//     growing may end anywhere in the new part, or hold zeros there.
//   - When Sync fails on a file, the data stays readable but no later Sync
//     writes it, unless it is written again. Linux behaves so.
//
// [FS.PowerCut] and [FS.Clone] give the disk as found after a power cut and
// after a killed process. [FS.With] gives a view whose operations pass through
// a [Hook], which can log them, fail them, or run other work between them.
// [Sweep] crashes and fails a scenario at each of its operations in turn.
//
// Locks work as flock does. There are no symbolic links.
package crashfs
