// Package pack reads and writes pack files and their indexes.
//
// A pack is a run of blocks. A block holds consecutive entries of one shard:
//
//	head   skippable frame: first seq, count, sizes, and a checksum of these
//	frame  one zstd frame of lines: entry, body, entry, body, …
//	tail   skippable frame: signatures, the block's size, a checksum of the block
//
// zstd passes over skippable frames, so `zstd -dc` prints just the lines. The
// checksums find accidents; only hashes and signatures find forgeries, and
// checking those is the caller's job. docs/format.md gives the exact bytes.
package pack
