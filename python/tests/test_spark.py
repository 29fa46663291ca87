"""The data source for Spark: first its reader alone, then on a cluster of two executors."""

import importlib.util
import json
import os
import pickle
import re
import shutil
import sys
from contextlib import ExitStack
from datetime import datetime, timezone
from pathlib import Path

import fleet
import pytest
from support import ROOT, TOOLS, Repository, counterpart, lacking, python

import dsm

if importlib.util.find_spec("pyspark") is None:
    lacking("pyspark")

import pyspark
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession
from pyspark.sql import datasource as api

from dsm.spark import DsmDataSource

pytestmark = pytest.mark.allow_hosts(["127.0.0.1"])


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder with a sound fleet, which no test changes."""
    folder = tmp_path_factory.mktemp("site")
    fleet.build(folder)
    return folder


@pytest.fixture
def own(site, tmp_path):
    """A copy of that fleet and its keys, to change."""
    shutil.copytree(site / "fleet", tmp_path / "fleet")
    shutil.copy(site / "fleet.keys", tmp_path)
    return tmp_path


def options_for(folder, **options):
    defaults = {"path": folder / "fleet", "trusted_keys": folder / "fleet.keys"}
    return {name: str(value) for name, value in (defaults | options).items() if value is not None}


def reader_of(folder, **options):
    source = DsmDataSource(options_for(folder, **options))
    return source.reader(source.schema())


def rows_of(reader):
    batches = [batch for part in reader.partitions() for batch in reader.read(part)]
    return [row for batch in batches for row in batch.to_pylist()]


def read(folder, **options):
    return rows_of(reader_of(folder, **options))


def statuses(folder):
    rows = read(folder, table="verdicts")
    return {(Path(r["repository"] or "").name, r["shard"]): r["status"] for r in rows}


def failing(folder):
    return {where: status for where, status in statuses(folder).items() if status != "OK"}


def test_importing_dsm_leaves_spark_alone():
    python("import dsm, sys; assert not {'pyspark', 'pyarrow'} & set(sys.modules)")


def test_the_rows_are_the_entries_of_log(site):
    rows = {row["id"]: row for row in read(site)}
    logged = [(r, e) for r in ("laptop", "runner") for e in Repository(site / r).log()]
    assert len(read(site)) == len(rows) == len(logged)
    for name, entry in logged:
        row = rows[entry["id"]]
        assert row["repository"] == str(site / "fleet" / name)
        assert (row["shard"], row["seq"]) == (entry["shard"], entry["seq"])
        assert (row["type"] or "", row["source"] or "") == (entry["type"], entry["source"])
        assert row["links"] == entry.get("links")
        assert row["attachments"] == ([blob["id"] for blob in entry.get("blobs", [])] or None)
        assert json.loads(row["metadata"] or "{}") == entry["metadata"]
        assert row["erased"] == entry.get("erased", False) == (row["content"] is None)
        assert json.loads(row["content"] or "null") == entry["content"]
        time = entry["metadata"].get("asked_at", entry["timestamp"])
        assert row["time"].strftime("%Y-%m-%dT%H:%M:%S.%fZ") == time


def test_an_intent_has_its_latest_outcome_its_session_and_its_signer(site):
    intents = {row["action"]: row for row in read(site) if row["type"] == "intent"}
    assert {action: (row["outcome"], row["failure"]) for action, row in intents.items()} == {
        "read": ("ok", False),
        "retried": ("ok", False),
        "broken": ("tool_error", True),
        "forbidden": ("denied", False),
        "orphan": (None, False),
        "late": ("ok", False),
        "traced": ("ok", False),
        "slow": ("tool_error", True),  # in the shard's successor
        "build": ("protocol_error", True),
    }
    assert intents["traced"]["session"] == "s-1"
    assert intents["build"]["agent"] == "builder" != intents["read"]["agent"]


def test_a_bundle_marks_what_it_withholds(site, tmp_path):
    runner, bundle = Repository(site / "runner"), tmp_path / "last.tar"
    last = runner.log("jobs")[-1]["timestamp"]
    runner.run("bundle", "--since", last, "-o", bundle)
    rows = read(site, path=bundle, trusted_keys=None, trust="repository")
    marks = [(row["withheld"], row["erased"], row["content"] is None) for row in rows]
    assert marks == [(False, False, False), (True, False, True), (True, False, True)]


def test_options_narrow_as_a_filter_would(site):
    everything = read(site)

    def same(keeps, **options):
        wanted = [row for row in everything if keeps(row)]
        assert 0 < len(wanted) < len(everything)
        assert sorted(read(site, **options), key=str) == sorted(wanted, key=str)

    same(lambda row: row["shard"] == "sessions", shard="sessions")
    same(lambda row: row["shard"] in ("sessions-2", "jobs"), shard="sessions-2, jobs")
    same(lambda row: row["shard"] == "jobs", repository=site / "fleet/runner")
    same(lambda row: row["time"].year == 2020, until="2020-06-01")
    times = sorted(row["time"] for row in everything)
    for since, until in zip(times[1::5], times[4::5], strict=False):
        period = {"since": since.isoformat(), "until": until.isoformat()}
        same(lambda row, since=since, until=until: since <= row["time"] <= until, **period)


def test_pushed_filters_drop_only_rows_that_fail_them(site):
    everything = read(site)
    middle = sorted(row["time"] for row in everything)[len(everything) // 2]
    runner = str(site / "fleet/runner")
    for condition, keeps in (
        (api.EqualTo(("shard",), "jobs"), lambda row: row["shard"] == "jobs"),
        (api.In(("shard",), ("notes", "jobs")), lambda row: row["shard"] in ("notes", "jobs")),
        (api.EqualTo(("repository",), runner), lambda row: row["repository"] == runner),
        (api.EqualTo(("time",), middle), lambda row: row["time"] == middle),
        (api.GreaterThanOrEqual(("time",), middle), lambda row: row["time"] >= middle),
        (api.LessThanOrEqual(("time",), middle), lambda row: row["time"] <= middle),
        (api.Not(api.EqualTo(("shard",), "jobs")), lambda row: True),
        (api.GreaterThan(("shard",), "x"), lambda row: True),
        (api.LessThan(("time",), datetime(1, 1, 1, tzinfo=timezone.utc)), lambda row: False),
    ):
        reader = reader_of(site, push_filters="true")
        assert reader.pushFilters([condition]) == [condition]
        assert rows_of(reader) == [row for row in everything if keeps(row)]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"trusted_keys": None}, "set either the option trusted_keys"),
        ({"trust": "repository"}, "set either the option trusted_keys"),
        ({"trusted_keys": "/nowhere/keys"}, "/nowhere/keys"),
        ({"path": None}, "needs a folder"),
        ({"path": "/nowhere"}, "no such folder"),
        ({"shards": "jobs"}, "unknown option 'shards'"),
        ({"shard": "job"}, 'a shard "job"'),
        ({"repository": "runer"}, 'listed as "runer"'),
        ({"since": "soon"}, "--since"),
        ({"on_failure": "ignore"}, "on_failure must be fail or skip"),
        ({"binary": "no-such-dsm"}, "PATH of the driver and of each executor"),
    ],
)
def test_a_mistake_is_named_at_load(site, options, complaint):
    with pytest.raises(dsm.Error, match=re.escape(complaint)):
        DsmDataSource(options_for(site, **options))


def test_paths_as_they_are_typed(site, own, monkeypatch):
    monkeypatch.chdir(own)
    monkeypatch.setenv("DSM_DATA_DIR", "elsewhere")
    odd = (own / "fleet/laptop").rename(own / "-a, b%20 é")
    rows = read(own, path=None, paths=json.dumps([odd.as_uri(), "fleet/runner/"]))
    assert [row["id"] for row in rows] == [row["id"] for row in read(site)]
    assert {row["repository"] for row in rows} == {str(odd), str(own / "fleet/runner")}


def test_a_task_is_sent_no_other_tasks_part(site):
    source = DsmDataSource(options_for(site))
    reader = source.reader(source.schema())
    sent = pickle.dumps((source, reader))
    assert b"shard_id" not in sent
    assert list(pickle.loads(sent)[1].read(reader.partitions()[0]))


@pytest.mark.parametrize(("place", "shard"), [("laptop", "sessions"), ("runner-old", "jobs")])
def test_a_damaged_shard_gives_no_row(own, place, shard):
    before = reader_of(own)
    fleet.tamper(own / "fleet" / place, shard)
    (part,) = (p for p in before.partitions() if p.value["shards"][-1]["shard_id"] == shard)
    with pytest.raises(dsm.Error, match=rf"{shard} is TAMPERED \(\w+\): "):
        next(before.read(part))
    left = {"notes", "jobs"} | ({"sessions", "sessions-2"} if place == "runner-old" else set())
    assert {row["shard"] for row in read(own, on_failure="skip")} == left  # jobs has a sound copy
    assert set(failing(own).values()) == {"TAMPERED"}


@pytest.mark.parametrize("damaged", ["runner", "twin"])
def test_a_damaged_copy_hides_no_sound_one(own, damaged):
    shutil.copytree(own / "fleet/runner", own / "fleet/twin")
    whole = [row["id"] for row in read(own, shard="jobs")]
    fleet.tamper(own / "fleet" / damaged, "jobs")
    assert [row["id"] for row in read(own, shard="jobs", on_failure="skip")] == whole


@pytest.mark.parametrize("name", ["runner", "fleet/runner", "fleet/runner-old"])
def test_a_repository_goes_by_any_of_its_names(own, name, monkeypatch):
    monkeypatch.chdir(own)
    assert {Path(row["repository"]).name for row in read(own, repository=name)} == {"runner"}


def test_a_missing_and_an_unknown_repository_fail_the_load(own):
    shutil.rmtree(own / "fleet/laptop")
    fleet.machine(own / "fleet/stranger").run("append", "jobs", "forged")
    with pytest.raises(dsm.Error, match=r"stranger: UNTRUSTED.*laptop: no repository"):
        reader_of(own, shard="jobs")
    assert {Path(row["repository"]).name for row in read(own, on_failure="skip")} == {"runner"}
    assert failing(own) == {("stranger", "_journal"): "UNTRUSTED", ("", None): "UNPINNED"}
    assert len(read(own, trusted_keys=None, trust="repository")) == 4

    verdicts = reader_of(own, table="verdicts", push_filters="true")
    verdicts.pushFilters([api.EqualNullSafe(("repository",), None)])
    assert "UNPINNED" in [row["status"] for row in rows_of(verdicts)]


def test_what_cannot_be_reached_is_never_skipped(own):
    (own / "fleet/loop").symlink_to("loop")
    with pytest.raises(dsm.Error, match=r"loop: ERROR \(copy_unread\): "):
        reader_of(own, on_failure="skip")
    assert failing(own) == {("loop", "_journal"): "ERROR"}


def test_a_pruned_shard_has_a_verdict_and_no_rows(tmp_path):
    home = fleet.machine(tmp_path / "fleet/home")
    (tmp_path / "fleet.keys").write_text(home.run("key", "show"))
    assert read(tmp_path) == []
    for shard in ("old", "new"):
        home.run("append", shard, "text")
    home.run("seal", "--shard", "old", "--archive", tmp_path / "archives", "--prune")
    assert [row["shard"] for row in read(tmp_path)] == ["new"]
    pruned = [row for row in read(tmp_path, table="verdicts") if row["pruned"]]
    assert [(row["shard"], row["status"], row["verified"]) for row in pruned] == [("old", "OK", 0)]


def test_a_fork_fails_the_load(tmp_path):
    first = fleet.machine(tmp_path / "fleet/first")
    first.run("append", "s", "shared")
    second = Repository(shutil.copytree(first.path, tmp_path / "fleet/second"))
    first.run("append", "s", "one history")
    second.run("append", "s", "another")
    (tmp_path / "fleet.keys").write_text(first.run("key", "show"))
    with pytest.raises(dsm.Error, match="copies_forked"):
        reader_of(tmp_path)
    assert read(tmp_path, on_failure="skip") == []


def test_a_part_gives_the_same_entries_again_or_fails(tmp_path):
    home, place = fleet.machine(tmp_path / "home"), tmp_path / "fleet/home"
    (tmp_path / "fleet.keys").write_text(home.run("key", "show"))
    home.run("append", "s", "one")
    home.run("push", tmp_path / "old")
    home.run("append", "s", "two")
    home.run("push", place)
    reader = reader_of(tmp_path, on_failure="skip")
    planned = rows_of(reader)
    home.run("append", "s", "three")
    home.run("push", place)
    assert rows_of(reader) == planned
    assert len(read(tmp_path)) == len(planned) + 1

    shutil.rmtree(place)
    (tmp_path / "old").rename(place)
    with pytest.raises(dsm.Error, match="no longer holds entry 1"):
        rows_of(reader)


def test_the_verdicts_cover_every_shard_and_copy(site):
    assert statuses(site) == dict.fromkeys(
        [("laptop", shard) for shard in ("_journal", "notes", "sessions", "sessions-2")]
        + [("runner", "_journal"), ("runner", "jobs"), ("runner-old", "_journal")],
        "OK",
    )
    rows = [row for row in read(site, table="verdicts") if row["shard"] != "_journal"]
    assert sum(row["verified"] for row in rows) == len(read(site))
    assert sum(row["erased"] for row in rows) == 1
    assert {row["trust"] for row in rows} == {"pinned"}


@pytest.fixture(scope="module")
def spark(site, tmp_path_factory):
    """The one session. Its executors reach SeaweedFS, where that is installed."""
    with ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        scratch = tmp_path_factory.mktemp("spark")
        patch.setenv("PATH", str(TOOLS / "bin"), prepend=os.pathsep)
        if not shutil.which("java"):
            lacking("java")
        settings = {
            "SPARK_LOCAL_IP": "127.0.0.1",
            "SPARK_LOCAL_DIRS": str(scratch),
            "PYSPARK_PYTHON": sys.executable,
            "PYTHONPATH": str(ROOT / "python/src"),
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        if weed := shutil.which("weed", path=TOOLS / "bin"):
            settings |= stack.enter_context(fleet.seaweedfs(weed, tmp_path_factory.mktemp("s3")))
        for name, value in settings.items():
            patch.setenv(name, value)
        patch.chdir(site)
        brief = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"  # which starts sooner
        config = {
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
            "spark.driver.host": "127.0.0.1",
            "spark.driver.extraJavaOptions": brief,
            "spark.executor.extraJavaOptions": brief,
            "spark.executorEnv.PYTHONPATH": settings["PYTHONPATH"],
            "spark.scheduler.minRegisteredResourcesRatio": "1",
            "spark.scheduler.maxRegisteredResourcesWaitingTime": "600s",
            "spark.network.timeout": "600s",
            "spark.python.authenticate.socketTimeout": "600s",
            "spark.task.maxFailures": "2",
            "spark.sql.shuffle.partitions": "1",
            "spark.sql.session.timeZone": "UTC",
        }
        builder = SparkSession.builder.master("local-cluster[2,1,1024]")
        session = builder.config(map=config).getOrCreate()
        logs = Path(pyspark.__file__).parent / "work" / session.sparkContext.applicationId
        stack.callback(shutil.rmtree, logs, ignore_errors=True)
        stack.callback(session.stop)
        session.dataSource.register(DsmDataSource)
        yield session


def load(spark, folder, **options):
    return spark.read.format("dsm").options(**options_for(folder, **options)).load()


TOTALS = {
    "entries": "count(*)",
    "sessions": "count(DISTINCT repository, session)",
    "actions": "count_if(type = 'intent')",
    "failures": "count_if(failure)",
    "denied": "count_if(outcome = 'denied')",
    "orphans": "count_if(type = 'intent' AND outcome IS NULL)",
    "model_calls": "count_if(model_call)",
    "files_changed": "count(DISTINCT repository, file)",
    "erased": "count_if(erased)",
    "input_tokens": "sum(input_tokens)",
    "output_tokens": "sum(output_tokens)",
    "cache_read_tokens": "sum(cache_read_tokens)",
    "cache_write_tokens": "sum(cache_write_tokens)",
}


@pytest.mark.parametrize("where", ["folder", "bucket"])
def test_two_executors_give_the_totals_of_stats(spark, site, own, where):
    path = str(site / "fleet")
    if where == "bucket":
        counterpart("bin/weed")
        path = "s3://trails/fleet"
        for name in ("laptop", "runner"):
            Repository(site / name).run("push", f"{path}/{name}")
    entries = load(spark, own, path=path.replace("s3:", "s3a:"))
    (own / "fleet.keys").unlink()  # no executor needs it

    entries = entries.selectExpr("*", "reflect('java.lang.ProcessHandle', 'current') AS pid")
    sums = [f"{sql} AS {name}" for name, sql in TOTALS.items()]
    (totals,) = entries.selectExpr(*sums, "size(collect_set(pid)) AS executors").collect()

    stats = fleet.stats("--repos", path, "--trusted-keys", site / "fleet.keys")
    stats |= stats["usage"]
    assert totals.asDict() == {name: stats[name] for name in TOTALS} | {"executors": 2}
    assert all(totals)


def test_the_manual(spark, capsys):
    page = (ROOT / "docs/spark.md").read_text()
    for example in re.findall(r"^```python\n(.*?)^```", page, re.MULTILINE | re.DOTALL):
        exec(example, {})
    (shown,) = re.findall(r"^```text\n(\+-.*?)^```", page, re.MULTILINE | re.DOTALL)
    assert capsys.readouterr().out.strip() == shown.strip()


def test_a_failed_shard_fails_even_a_query_with_a_limit(spark, own):
    fleet.tamper(own / "fleet/laptop", "sessions")
    with pytest.raises(PySparkException, match=r"laptop: shard .*sessions is TAMPERED \(\w+\): "):
        load(spark, own).limit(1).collect()  # of the largest part

    failed = load(spark, own, table="verdicts", shard="sessions").where("status != 'OK'")
    (row,) = failed.collect()
    assert (row.shard, row.status) == ("sessions", "TAMPERED")
    assert row.findings[0].code


def test_a_task_that_is_tried_again_counts_once(spark, site, tmp_path):
    flaky = tmp_path / "dsm"
    flaky.write_text(
        f"""#!/bin/sh
        [ "$2" = --part=- ] && mkdir '{tmp_path}/failed' 2>/dev/null || exec dsm "$@"
        dsm "$@" | head -c 1000
        exit 2
        """
    )
    flaky.chmod(0o755)
    options = options_for(site, binary=flaky, shard="sessions", on_failure="skip")
    entries = spark.read.format("dsm").options(**options).schema("id string").load()
    assert entries.count() == len(Repository(site / "laptop").log("sessions"))
    assert (tmp_path / "failed").exists()


def test_filters_with_sparks_pushdown_on(spark, site, own, request):
    spark.conf.set("spark.sql.python.filterPushdown.enabled", "true")
    request.addfinalizer(lambda: spark.conf.unset("spark.sql.python.filterPushdown.enabled"))
    everything = read(site)
    jobs = [row for row in everything if row["shard"] == "jobs"]

    entries = load(spark, site)
    assert entries.where("shard = 'jobs'").count() == len(jobs)
    assert entries.count() == len(everything)

    fleet.tamper(own / "fleet/laptop", "sessions")  # which is then not read
    pushing = load(spark, own, push_filters=True)
    first = min(row["time"] for row in jobs).isoformat()
    assert pushing.where(f"shard = 'jobs' AND time > timestamp'{first}'").count() == len(jobs) - 1
    # Spark has kept the last query's plan. Once it does not, push_filters can be the default.
    assert pushing.count() == len(jobs)
