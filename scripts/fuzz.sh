#!/usr/bin/env bash
# fuzz.sh DURATION PACKAGE... runs each fuzz target for that long, and goes on
# after a failure. Go saves a failing input under the package's testdata/fuzz.
source "$(dirname "$0")/lib.sh"

duration=$1 status=0
for dir in $(go list -f '{{.Dir}}' "${@:2}"); do
	for target in $(grep -hos '^func Fuzz\w*' "$dir"/*_test.go | cut -c6-); do
		echo "== ${dir#"$PWD"/} $target"
		go test "$dir" -run '^$' -fuzz "^$target\$" -fuzztime "$duration" -fuzzminimizetime 2s | tail -n 25 || status=1
	done
done
exit $status
