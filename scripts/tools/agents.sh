#!/usr/bin/env bash
# The coding agents that the hooks are tested with, against a scripted model.
source "$(dirname "$0")/../lib.sh"

packages=(@anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.3 @google/gemini-cli@0.72.0)

if ! have npm; then
	echo "the coding agents need Node.js and npm: install them, and run this again" >&2
	exit 1
fi
home=$TOOLS/agents
if [[ $(cat "$home/installed" 2>/dev/null) != "${packages[*]}" ]]; then
	echo "installing ${packages[*]}"
	npm install --silent --no-audit --no-fund --ignore-scripts --prefix "$home" "${packages[@]}"
	echo "${packages[*]}" >"$home/installed"
fi
