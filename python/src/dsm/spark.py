"""A fleet's trails as a table in Apache Spark.

    spark.dataSource.register(DsmDataSource)
    spark.read.format("dsm").option("trusted_keys", "fleet.keys").load("s3://trails")

`dsm scan` decides everything: on the driver it plans the parts, and on an executor it
verifies one and prints its rows. This module turns those into Arrow batches.
"""

import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime, timedelta, timezone
from typing import IO, Any, cast
from urllib.parse import unquote, urlsplit

import pyarrow as pa
import pyarrow.json
from pyspark import TaskContext
from pyspark.sql import datasource as api
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import StructType

from ._errors import Error, NotInstalled, from_stderr

__all__ = ["DsmDataSource"]

_SCHEMA_VERSION = "dsm.scan.v1"

_TEXT, _COUNT, _FLAG, _TIME = pa.string(), pa.int64(), pa.bool_(), pa.timestamp("us", "UTC")
_FINDINGS = pa.list_(pa.struct({"code": _TEXT, "message": _TEXT, "seq": _COUNT}))

_TABLES = {
    "entries": {
        "repository": _TEXT,
        "shard": _TEXT,
        "seq": _COUNT,
        "id": _TEXT,
        "time": _TIME,
        "type": _TEXT,
        "session": _TEXT,
        "source": _TEXT,
        "agent": _TEXT,
        "links": pa.list_(_TEXT),
        "action": _TEXT,
        "outcome": _TEXT,
        "failure": _FLAG,
        "model_call": _FLAG,
        "model": _TEXT,
        "input_tokens": _COUNT,
        "output_tokens": _COUNT,
        "cache_read_tokens": _COUNT,
        "cache_write_tokens": _COUNT,
        "file": _TEXT,
        "content": _TEXT,
        "encoding": _TEXT,
        "metadata": _TEXT,
        "attachments": pa.list_(_TEXT),
        "erased": _FLAG,
        "withheld": _FLAG,
    },
    "verdicts": {
        "repository": _TEXT,
        "shard": _TEXT,
        "copy_of": _TEXT,
        "status": _TEXT,
        "trust": _TEXT,
        "entries": _COUNT,
        "verified": _COUNT,
        "erased": _COUNT,
        "withheld": _COUNT,
        "lost_events": _COUNT,
        "pruned": _FLAG,
        "findings": _FINDINGS,
        "notes": _FINDINGS,
    },
}

# The values of each option that is a choice. The first is the default.
_CHOICES = {
    "table": tuple(_TABLES),
    "trust": ("pinned", "repository"),
    "on_failure": ("fail", "skip"),
    "push_filters": ("false", "true"),
}
_OPTIONS = {*_CHOICES, "trusted_keys", "repository", "shard", "since", "until", "binary"}

# pyarrow 27 refuses a line of more than a million bytes.
_BATCH_BYTES = 900_000

#: What `dsm scan` plans for one task, and takes back with --part.
_Part = dict[str, Any]


class DsmDataSource(api.DataSource):
    """The format "dsm". Each load is a snapshot: it reads what the shards held then."""

    def __init__(self, options: dict[str, str]) -> None:
        super().__init__(options)
        # A mistyped filter would otherwise give a total that looks right.
        if unknown := sorted(set(options) - _OPTIONS - {"path", "paths"}):
            raise _invalid(f"unknown option {unknown[0]!r}", f"use: {', '.join(sorted(_OPTIONS))}")
        self._chosen = {name: _choice(options, name) for name in _CHOICES}
        self._binary = options.get("binary", "dsm")
        self._columns = _TABLES[self._chosen["table"]]
        self._parts = _plan(self._binary, options, self._chosen)

    @classmethod
    def name(cls) -> str:
        return "dsm"

    def schema(self) -> StructType:
        return from_arrow_schema(pa.schema(self._columns))

    def reader(self, schema: StructType) -> api.DataSourceReader:
        known = self.schema()
        for column in schema:
            if column.name not in known.names or column.dataType != known[column.name].dataType:
                raise _invalid(f"there is no column {column.simpleString()}")
        reader = _PushingReader if self._chosen["push_filters"] == "true" else _Reader
        wanted = pa.schema({name: self._columns[name] for name in schema.names})
        # Spark calls this once on each copy of the source, which it then sends to every task.
        return reader(self._binary, vars(self).pop("_parts"), wanted)


class _Reader(api.DataSourceReader):
    def __init__(self, binary: str, parts: list[_Part], schema: pa.Schema) -> None:
        self._binary = binary
        self._parts = parts
        self._schema = schema

    def __getstate__(self) -> dict[str, object]:
        """A task gets its own part, and need not unpickle all the others."""
        return {name: value for name, value in vars(self).items() if name != "_parts"}

    def partitions(self) -> list[api.InputPartition]:
        return [api.InputPartition(part) for part in self._parts]

    def read(self, partition: api.InputPartition) -> Iterator[pa.RecordBatch]:
        if partition.value is None:  # what Spark makes of no partitions
            return
        with _scan(self._binary, ["--part=-"], json.dumps(partition.value)) as rows:
            for table in _parse(rows, self._schema):
                yield from _complete(table, partition.value["repository"], self._schema)


class _PushingReader(_Reader):
    """Narrows the parts by a query's filters, all of which Spark then applies itself.

    It is not the default, because Spark keeps one plan for each load: the filters of the
    last scan that had any would also narrow every other scan of the same DataFrame.
    """

    def pushFilters(self, filters: list[api.Filter]) -> list[api.Filter]:
        for condition in filters:
            match condition:
                case api.EqualTo((column,), value) | api.EqualNullSafe((column,), value):
                    self._keep(column, (value,))
                    self._bound(column, since=value, until=value)
                case api.In((column,), values):
                    self._keep(column, values)
                case api.GreaterThan((column,), value) | api.GreaterThanOrEqual((column,), value):
                    self._bound(column, since=value)
                case api.LessThan((column,), value) | api.LessThanOrEqual((column,), value):
                    self._bound(column, until=value)
        return filters

    def _keep(self, column: str, values: tuple[object, ...]) -> None:
        if None in values:  # as on the verdict on a key that has no repository
            return
        if column == "repository":
            self._parts = [part for part in self._parts if part["repository"] in values]
        elif column == "shard":
            self._parts = [
                part for part in self._parts if any(s["shard_id"] in values for s in part["shards"])
            ]

    def _bound(self, column: str, **bounds: object) -> None:
        epoch = datetime(1970, 1, 1, tzinfo=timezone.utc)
        for name, bound in bounds.items():
            if column == "time" and isinstance(bound, datetime):
                micros = (bound - epoch) // timedelta(microseconds=1)
                tighter = max if name == "since" else min
                self._parts = [
                    part | {name: tighter(micros, part.get(name, micros))} for part in self._parts
                ]


def _invalid(message: str, hint: str = "") -> Error:
    return Error(message, "invalid", hint)


def _choice(options: Mapping[str, str], name: str) -> str:
    value = options.get(name, _CHOICES[name][0]).lower()
    if value not in _CHOICES[name]:
        raise _invalid(f"{name} must be {' or '.join(_CHOICES[name])}, not {options[name]!r}")
    return value


def _plan(binary: str, options: Mapping[str, str], chosen: Mapping[str, str]) -> list[_Part]:
    if ("trusted_keys" in options) != (chosen["trust"] == "pinned"):
        raise _invalid(
            "set either the option trusted_keys, or trust to 'repository'",
            "without trusted keys, a trail that a stranger has signed anew would pass",
        )
    paths = json.loads(options.get("paths", "[]"))
    if not (paths := [path for path in (options.get("path"), *paths) if path]):
        raise _invalid("load() needs a folder or an s3:// prefix")
    args = [f"--repos={_address(path)}" for path in paths]
    if "trusted_keys" in options:
        args.append(f"--trusted-keys={_address(options['trusted_keys'])}")
    if "shard" in options:
        args += [f"--shard={name.strip()}" for name in options["shard"].split(",")]
    args += [f"--{o}={options[o]}" for o in ("repository", "since", "until") if o in options]
    if chosen["table"] == "verdicts":
        args.append("--verdicts")
    if chosen["on_failure"] == "skip":
        args.append("--skip-failed")
    with _scan(binary, args) as lines:
        parts = [json.loads(line) for line in lines]
    if any(part.get("schema_version") != _SCHEMA_VERSION for part in parts):
        raise Error(f"{binary} and this package are of different versions", "unsupported")
    return parts


def _address(path: str) -> str:
    """Takes Hadoop's spellings too. An executor's working directory is not the driver's."""
    if path.startswith("file:/"):
        return unquote(urlsplit(path).path)
    if path.startswith("s3a://"):
        return "s3://" + path.removeprefix("s3a://")
    return path if "://" in path else os.path.abspath(path)


@contextmanager
def _scan(binary: str, args: list[str], stdin: str = "") -> Iterator[IO[bytes]]:
    """Gives the output of `dsm scan`, and raises its error once that has been read."""
    if (program := shutil.which(binary)) is None:
        raise NotInstalled(
            f"the dsm program was not found as {binary!r}",
            hint="put it on the PATH of the driver and of each executor, or set the option binary",
        )
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as said:
        given.write(stdin.encode())
        given.seek(0)
        command = [program, "scan", *args]
        # Each of an executor's tasks would otherwise start work on all of its cores.
        env = {"GOMAXPROCS": str(task.cpus())} if (task := TaskContext.get()) else {}
        with subprocess.Popen(
            command, stdin=given, stdout=subprocess.PIPE, stderr=said, env=env | dict(os.environ)
        ) as process:
            try:
                yield cast(IO[bytes], process.stdout)
            except BaseException:  # a limit has been reached, or the task is cancelled
                process.kill()
                raise
        if process.returncode != 0:
            said.seek(0)
            lines = said.read().decode(errors="replace").splitlines()
            raise from_stderr(lines, f"dsm exited with code {process.returncode}", "failed")


def _parse(rows: IO[bytes], schema: pa.Schema) -> Iterator[pa.Table]:
    """Passes over a last line that is cut short: dsm was stopped, as its exit code will say."""
    printed = pa.schema({f.name: _COUNT if f.type == _TIME else f.type for f in schema})
    parsing = pyarrow.json.ParseOptions(printed, unexpected_field_behavior="ignore")
    reading = pyarrow.json.ReadOptions(use_threads=False, block_size=_BATCH_BYTES)
    rest = b""
    while more := rows.read(_BATCH_BYTES - len(rest)):
        lines = rest + more
        end = lines.rfind(b"\n") + 1
        rest = lines[end:]
        if end:
            yield pyarrow.json.read_json(pa.BufferReader(memoryview(lines)[:end]), reading, parsing)
        elif (line := rest + rows.readline()).endswith(b"\n"):
            rest = b""
            yield pa.Table.from_pylist([json.loads(line)], printed)


def _complete(table: pa.Table, repository: str, schema: pa.Schema) -> list[pa.RecordBatch]:
    """Adds what dsm leaves out of its rows: their repository, and what is false."""
    columns = []
    for field, column in zip(schema, table.columns, strict=True):
        if field.name == "repository":
            column = pa.repeat(pa.scalar(repository or None, _TEXT), len(table))
        elif field.type == _FLAG:
            column = column.fill_null(False)
        columns.append(column if column.type == field.type else column.cast(field.type))
    return cast(list[pa.RecordBatch], pa.Table.from_arrays(columns, schema=schema).to_batches())
