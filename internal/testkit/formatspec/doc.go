// Package formatspec has only tests. They hold the code to docs/format.md and
// to the repository in testdata/format1, which every version must read.
package formatspec
