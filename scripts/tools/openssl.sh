#!/usr/bin/env bash
# `openssl ts` issues the timestamps that dsm must accept, and checks those it stores.
source "$(dirname "$0")/../lib.sh"

system_tool openssl
