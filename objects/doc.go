// Package objects defines what dsm stores.
//
// An object is a run of bytes, named by its [ID]. There are three kinds:
//
//   - An [Entry] is one link of a chain: a small RFC 8785 object that names the
//     entry before it and its own body.
//   - A [Body] is what happened. It is salted, so that it can be erased or
//     withheld without its ID giving it away.
//   - A [Blob] is an attached file of any size.
//
// A [Record] is an entry together with its body, as readers return it.
// docs/format.md gives the exact bytes.
package objects
