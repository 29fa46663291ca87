#!/usr/bin/env bash
# Prometheus's client for Python has the parser that reads the collector's /metrics.
source "$(dirname "$0")/../lib.sh"

version=0.22.1
home=$TOOLS/prometheus
if ! compgen -G "$home/lib/*/site-packages/prometheus_client-$version.dist-info" >/dev/null; then
	echo "installing prometheus-client $version"
	bash scripts/tools/python.sh # for uv
	python3 -m venv --clear --without-pip "$home"
	"$TOOLS/python/bin/uv" pip install --quiet --python "$home/bin/python" "prometheus-client==$version"
fi
