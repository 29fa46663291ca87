#!/usr/bin/env bash
# OpenTelemetry's SDKs for Python and JavaScript, and the agent frameworks whose
# spans the collector is tested with.
source "$(dirname "$0")/../lib.sh"

pins=internal/in/otlp/testdata/agents/requirements.txt
packages=(
	ai@6.0.347 @ai-sdk/openai-compatible@2.0.92 zod@4.1.12
	@opentelemetry/api@1.9.1 @opentelemetry/sdk-trace-node@2.12.2 @opentelemetry/resources@2.12.2
	@opentelemetry/exporter-trace-otlp-{proto,http}@0.223.3
)

home=$TOOLS/otel-python
if ! cmp -s "$pins" "$home/requirements.txt"; then
	echo "installing $pins"
	bash scripts/tools/python.sh # for uv
	python3 -m venv --clear --without-pip "$home"
	"$TOOLS/python/bin/uv" pip install --quiet --python "$home/bin/python" --requirement "$pins"
	cp "$pins" "$home/requirements.txt"
fi

if ! have npm; then
	echo "OpenTelemetry's JavaScript SDK needs Node.js and npm: install them, and run this again" >&2
	exit 1
fi
home=$TOOLS/otel-node
if [[ $(cat "$home/installed" 2>/dev/null) != "${packages[*]}" ]]; then
	echo "installing ${packages[*]}"
	npm install --silent --no-audit --no-fund --ignore-scripts --prefix "$home" "${packages[@]}"
	echo "${packages[*]}" >"$home/installed"
fi
