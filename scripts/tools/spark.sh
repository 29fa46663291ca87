#!/usr/bin/env bash
# PySpark, which holds all of Spark's jars, goes beside the other frameworks and
# uses their pyarrow. It is not among their pins because it is 480 MB.
source "$(dirname "$0")/../lib.sh"

bash scripts/tools/python.sh
"$TOOLS/python/bin/uv" pip install --quiet --python "$TOOLS/python/bin/python" pyspark==4.3.0 py4j==0.10.9.9

if ! java -version 2>&1 | grep -qE 'version "(17|21|25)[."]'; then
	if have micromamba; then
		conda_tool java openjdk 21.0.9
	else
		debian_package default-jre-headless
	fi
fi
