#!/usr/bin/env bash
# Daryl writes directories for dsm to verify and import, and is the peer in the
# benchmark. Its command is also called dsm, so it stays off PATH.
source "$(dirname "$0")/../lib.sh"

version=1.0.2
home=$TOOLS/daryl
if ! "$home/bin/dsm" --help >/dev/null 2>&1; then
	echo "installing daryl-dsm $version"
	python3 -m venv --clear "$home"
	"$home/bin/pip" install --quiet --disable-pip-version-check "daryl-dsm==$version"
fi
