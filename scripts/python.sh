#!/usr/bin/env bash
# python.sh test [ARG...]   runs pytest on the Python package
# python.sh lint            runs ruff on all Python, and mypy on the package
source "$(dirname "$0")/lib.sh"

if ! bash scripts/tools/python.sh; then
	echo "no Python environment: it needs python3 (3.10 or later) with venv" >&2
	[[ -z ${CI:-} ]] || exit 1
	echo "warning: skipping the Python $1" >&2
	exit 0
fi
bin=$TOOLS/python/bin

case $1 in
test)
	cd python
	"$bin/pytest" --quiet "${@:2}"
	;;
lint)
	"$bin/ruff" check --config python/pyproject.toml .
	"$bin/ruff" format --check --config python/pyproject.toml .
	cd python
	"$bin/mypy"
	;;
*)
	echo "usage: $0 test [ARG...] | lint" >&2
	exit 2
	;;
esac
