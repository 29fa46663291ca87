#!/usr/bin/env bash
# The frameworks that the Python package is tested against, with pytest, ruff and
# mypy. uv installs them many times faster than pip does.
source "$(dirname "$0")/../lib.sh"

home=$TOOLS/python
pins=python/tests/requirements.txt

if ! cmp -s "$pins" "$home/requirements.txt"; then
	echo "installing $pins"
	python3 -m venv --clear "$home"
	"$home/bin/pip" install --quiet --disable-pip-version-check --constraint "$pins" uv
	"$home/bin/uv" pip install --quiet --python "$home/bin/python" --requirement "$pins"
	cp "$pins" "$home/requirements.txt"
fi
