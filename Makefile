# make test           install the counterparts, then run the Go tests with the race detector, and pytest
# make lint           gofmt, go vet, golangci-lint, ruff and mypy
# make dist           static binaries, the Python wheel and checksums, in dist/; PLATFORMS= narrows it
# make check-install  install from dist/ and from a git URL, outside the checkout, and use both
# make bench          measure dsm beside its peers; BENCH= passes flags
# make fuzz           run each fuzz target for FUZZTIME, then the model test for COMMANDS
# make docs           write docs/commands.md again from the commands' help
# make tools          install the counterparts only
#
# PKG=./pack/... narrows test, lint and fuzz to those Go packages.

PKG ?= ./...
BENCH ?=
FUZZTIME ?= 2m
COMMANDS ?= 100000
PLATFORMS := linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64

# Under the race detector these interrupt a sample of operations. Without it, all.
SWEPT := $(addprefix ./internal/engine/,archive mirror store upkeep verify view) ./internal/format/witness ./internal/testkit/crashfs ./seal

# The same flags for every build, so that they share the build cache.
export GOFLAGS += -trimpath

# Nothing that is run from here may reach an AWS account or a metadata service.
unexport $(filter AWS_% AMAZON_%,$(.VARIABLES))
export AWS_EC2_METADATA_DISABLED := true
export AWS_CONFIG_FILE := /dev/null
export AWS_SHARED_CREDENTIALS_FILE := /dev/null

.PHONY: test tools docs lint dist check-install bench fuzz

# -count=1, because the test cache does not see changes to the binary or the
# counterparts that tests run.
test: tools
	go test -race -count=1 -timeout 25m $(PKG)
ifeq ($(PKG),./...)
	go test -count=1 $(SWEPT)
	cd bench && go test -count=1 ./...
	@bash scripts/python.sh test
endif

tools:
	@bash scripts/install-tools.sh

lint:
	@bash scripts/lint.sh $(PKG)
ifeq ($(PKG),./...)
	@bash scripts/python.sh lint
endif

dist:
	@bash scripts/dist.sh $(PLATFORMS)

check-install: dist
	@bash scripts/check-install.sh

docs:
	go test ./cmd/dsm -run TestReferenceIsCurrent -count=1 -update

bench:
	cd bench && go run . $(BENCH)

fuzz:
	@bash scripts/fuzz.sh $(FUZZTIME) $(PKG)
ifeq ($(PKG),./...)
	go test ./internal/testkit/modeltest -count=1 -timeout 0 -v -commands $(COMMANDS)
endif
