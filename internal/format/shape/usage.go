package shape

import "math"

// Counts returns the places of the input, output, cache read and cache write counts.
func (u *Usage) Counts() [4]**int64 {
	return [...]**int64{&u.InputTokens, &u.OutputTokens, &u.CacheReadTokens, &u.CacheWriteTokens}
}

// Add adds the counts that are known to a sum, which must have its counts to itself.
// A sum stops at the largest number, however much a source has claimed.
func (u *Usage) Add(more Usage) {
	sums := u.Counts()
	for i, count := range more.Counts() {
		if *count == nil {
			continue
		} else if *sums[i] == nil {
			*sums[i] = new(int64)
		}
		**sums[i] += min(**count, math.MaxInt64-**sums[i])
	}
}
