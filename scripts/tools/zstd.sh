#!/usr/bin/env bash
# zstd is part of the check of a chain without dsm, in docs/format.md.
source "$(dirname "$0")/../lib.sh"

system_tool zstd
