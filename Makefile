# make test     install the counterparts, then run the Go tests with the race detector, and pytest
# make lint     gofmt, go vet, golangci-lint, ruff and mypy
# make cross    compile for Linux, macOS and Windows
# make bench    measure dsm beside its peers; BENCH= passes flags
# make tools    install the counterparts only
#
# PKG=./pack/... narrows test and lint to those Go packages.

PKG ?= ./...
BENCH ?=
PLATFORMS := linux/amd64 linux/arm64 darwin/arm64 windows/amd64

.PHONY: test tools lint cross bench

# -count=1, because the test cache does not see changes to the binary or the
# counterparts that tests run.
test: tools
	go test -race -count=1 $(PKG)
ifeq ($(PKG),./...)
	@bash scripts/python.sh test
endif

tools:
	@bash scripts/install-tools.sh

lint:
	@bash scripts/lint.sh $(PKG)
ifeq ($(PKG),./...)
	@bash scripts/python.sh lint
endif

cross:
	@set -e; for platform in $(PLATFORMS); do \
		echo "go build $$platform"; \
		CGO_ENABLED=0 GOOS=$${platform%/*} GOARCH=$${platform#*/} go build ./...; \
	done

bench:
	cd bench && go run . $(BENCH)
