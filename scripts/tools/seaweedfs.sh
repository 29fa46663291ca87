#!/usr/bin/env bash
# SeaweedFS is the S3 server that pushes and fetches are tested against. Before
# this version, racing conditional writes could all succeed.
source "$(dirname "$0")/../lib.sh"

version=4.18
if ! "$TOOLS/bin/weed" version 2>/dev/null | grep -qF " $version "; then
	have micromamba || { echo "SeaweedFS $version is installed with micromamba, which is missing" >&2; exit 1; }
	conda_tool weed seaweedfs "$version"
fi
