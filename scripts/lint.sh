#!/usr/bin/env bash
# Runs gofmt, go vet and a pinned golangci-lint on the packages named.
# GOLANGCI_LINT names a golangci-lint to use as it is.
source "$(dirname "$0")/lib.sh"

version=v2.15.0

linter=${GOLANGCI_LINT:-}
if [[ -z $linter ]]; then
	linter=golangci-lint
	if [[ "v$(golangci-lint version --short 2>/dev/null)" != "$version" ]]; then
		go_tool golangci-lint github.com/golangci/golangci-lint/v2/cmd/golangci-lint "$version"
		linter=$TOOLS/bin/golangci-lint
	fi
fi

lint() {
	local unformatted
	unformatted=$(go list -f '{{.Dir}}' "$@" | while read -r dir; do gofmt -l "$dir"/*.go; done)
	if [[ -n $unformatted ]]; then
		printf 'run gofmt -w on:\n%s\n' "$unformatted" >&2
		return 1
	fi
	go vet "$@"
	"$linter" run "$@"
}

lint "$@"
# The benchmark is a module of its own, which ./... does not reach.
if [[ $* == ./... && -f bench/go.mod ]]; then
	cd bench
	lint ./...
fi
