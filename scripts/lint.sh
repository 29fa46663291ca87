#!/usr/bin/env bash
# Runs gofmt, go vet and a pinned golangci-lint on the packages named.
# GOLANGCI_LINT names a golangci-lint to use as it is.
source "$(dirname "$0")/lib.sh"

version=2.12.2

linter=${GOLANGCI_LINT:-$TOOLS/bin/golangci-lint}
if [[ -z ${GOLANGCI_LINT:-} ]]; then
	# Building it takes over a minute.
	if have micromamba; then
		conda_tool golangci-lint golangci-lint "$version"
	else
		go_tool golangci-lint github.com/golangci/golangci-lint/v2/cmd/golangci-lint "v$version"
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
