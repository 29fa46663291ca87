package verify

import "context"

type progressKey struct{}

// WithProgress carries [Options.Progress] through a public function that has no such option.
func WithProgress(ctx context.Context, report func(done, total uint64)) context.Context {
	return context.WithValue(ctx, progressKey{}, report)
}

// ProgressIn returns what [WithProgress] was given, or nil.
func ProgressIn(ctx context.Context) func(done, total uint64) {
	report, _ := ctx.Value(progressKey{}).(func(done, total uint64))
	return report
}
