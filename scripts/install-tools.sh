#!/usr/bin/env bash
# Runs every scripts/tools/NAME.sh. Each installs one counterpart that tests run
# against, sources scripts/lib.sh, and does nothing when it is already there.
# A failure is a warning, since those tests are then skipped, but fatal in CI.
source "$(dirname "$0")/lib.sh"

for script in scripts/tools/*.sh; do
	bash "$script" && continue
	if [[ -n ${CI:-} ]]; then
		echo "error: $script failed" >&2
		exit 1
	fi
	echo "warning: $script failed; the tests that need it will be skipped" >&2
done
