#!/usr/bin/env bash
# The shells that the completion scripts are tested in.
source "$(dirname "$0")/../lib.sh"

system_tool fish
system_tool zsh
