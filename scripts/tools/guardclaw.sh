#!/usr/bin/env bash
# GuardClaw writes ledgers for dsm to read and reads the ones dsm writes. It has
# two dialects, so there is one release of each.
source "$(dirname "$0")/../lib.sh"

for version in 0.7.1 0.8.2; do
	home=$TOOLS/guardclaw-$version
	if ! "$home/bin/guardclaw" --version >/dev/null 2>&1; then
		echo "installing guardclaw $version"
		python3 -m venv --clear "$home"
		"$home/bin/pip" install --quiet --disable-pip-version-check "guardclaw==$version"
	fi
done
