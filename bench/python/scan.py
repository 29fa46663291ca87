"""scan.py ENTRIES TRUSTED_KEYS REPOSITORY...: prints the seconds that Spark takes to read them."""

import os
import statistics
import sys
import time

from pyspark.sql import SparkSession

from dsm.spark import DsmDataSource

ROUNDS = 3


def main(count: str, trusted_keys: str, *repositories: str) -> None:
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    spark = (
        SparkSession.builder.master("local-cluster[2,1,1024]")
        .config("spark.ui.enabled", "false")
        .config("spark.driver.host", "127.0.0.1")
        .config("spark.executorEnv.PYTHONPATH", os.environ["PYTHONPATH"])
        .config("spark.scheduler.minRegisteredResourcesRatio", "1")
        .getOrCreate()
    )
    spark.dataSource.register(DsmDataSource)
    reader = spark.read.format("dsm").option("trusted_keys", trusted_keys)
    if (read := reader.load(list(repositories)).count()) != int(count):
        sys.exit(f"Spark read {read} entries of {count}")
    times = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        reader.load(list(repositories)).write.format("noop").mode("append").save()
        times.append(time.perf_counter() - start)
    spark.stop()
    print(statistics.median(times))


main(*sys.argv[1:])
