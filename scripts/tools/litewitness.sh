#!/usr/bin/env bash
# litewitness is an independent witness, which must cosign dsm's checkpoints and
# refuse its forks. The tests serve its key from an SSH agent of their own.
source "$(dirname "$0")/../lib.sh"

go_tool litewitness filippo.io/torchwood/cmd/litewitness v0.6.1
go_tool witnessctl filippo.io/torchwood/cmd/witnessctl v0.6.1
