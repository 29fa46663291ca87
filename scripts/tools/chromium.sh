#!/usr/bin/env bash
# Chromium opens the HTML report in tests.
source "$(dirname "$0")/../lib.sh"

have chromium || debian_package chromium
