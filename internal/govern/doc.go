// Package govern answers "which agent did it, and was it allowed?".
//
// Its nouns:
//
//   - An agent or an owner is a name that an admin gave to keys in the journal.
//     Who signed an entry is told by its key, never by its text.
//   - The rules are the reserved shard _govern: identities, policies, and
//     owners' answers to held calls.
//   - A standing is what the rules say of one agent at one moment.
//   - The rules bind an agent once its owner has set a policy or revoked it. Its
//     recorders then ask before each action, with no flag.
//   - A decision is a verdict on one entry, kept in the agent's own reserved
//     shard. It follows from the request, the standing and the decision before
//     it alone, so it takes constant time to make and anyone can make it again.
//
// docs/governance.md says what this does and does not hold against.
package govern
