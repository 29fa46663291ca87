// Package daryl verifies, reads and imports a data directory written by Daryl.
// It never writes to one.
//
// A shard is a chain of JSON lines, split into segment files. Each line is an
// entry, whose hash covers six of its ten members as Python spells them. A pin
// names the last entry and the count. Nothing is signed.
//
// One mapping turns an entry into an [objects.Record], for reading in place and
// for import, so that no other package knows the format.
package daryl
