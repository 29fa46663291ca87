#!/usr/bin/env bash
# The peers of dsm mcp: the official Python SDK, whose second major version speaks
# the newest revision of the protocol, and the reference filesystem server.
source "$(dirname "$0")/../lib.sh"

sdk=2.4.1
server=2026.8.31

home=$TOOLS/mcp-python
if ! compgen -G "$home/lib/*/site-packages/mcp-$sdk.dist-info" >/dev/null; then
	echo "installing mcp $sdk"
	python3 -m venv --clear "$home"
	"$home/bin/pip" install --quiet --disable-pip-version-check --no-compile "mcp==$sdk"
fi

if ! have npm; then
	echo "the MCP filesystem server needs Node.js and npm: install them, and run this again" >&2
	exit 1
fi
home=$TOOLS/mcp-filesystem
package=@modelcontextprotocol/server-filesystem
if ! grep -qs "\"version\": \"$server\"" "$home/node_modules/$package/package.json"; then
	echo "installing $package $server"
	npm install --silent --no-audit --no-fund --ignore-scripts --prefix "$home" "$package@$server"
fi
