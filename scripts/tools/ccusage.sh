#!/usr/bin/env bash
# A second reader of Claude Code's transcripts, whose token totals dsm's must equal.
source "$(dirname "$0")/../lib.sh"

version=20.0.24

if ! have npm; then
	echo "ccusage needs Node.js and npm: install them, and run this again" >&2
	exit 1
fi
home=$TOOLS/ccusage
if ! grep -qs "\"version\": \"$version\"" "$home/node_modules/ccusage/package.json"; then
	echo "installing ccusage $version"
	npm install --silent --no-audit --no-fund --ignore-scripts --prefix "$home" "ccusage@$version"
	chmod +x "$home"/node_modules/@ccusage/*/bin/ccusage
fi
