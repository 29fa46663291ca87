// Package modeltest has only tests. They take the built binary through seeded
// random commands, kills and operators' mishaps, beside a model of what it must hold.
package modeltest
