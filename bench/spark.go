package main

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/base/text"
)

func init() { register(suite{name: "spark", title: "Apache Spark", run: runSpark}) }

func runSpark(e *env, t *table) error {
	const executors = 2
	python := tool("python", "python")
	if _, err := e.run(program(python, "-c", "import pyspark")); err != nil {
		t.note("PySpark is not installed (make tools), so nothing was measured.")
		return nil //nolint:nilerr // an absent counterpart is a note
	}
	binary, err := e.binary()
	if err != nil {
		return err
	}
	large, err := e.large()
	if err != nil {
		return err
	}
	count, trusted, scratch := e.n/executors*executors, e.path("fleet.keys"), e.path("spark")
	var dirs, keys []string
	for range executors {
		r, err := e.filledRepo(count / executors)
		if err != nil {
			return err
		}
		dirs, keys = append(dirs, r.dir), append(keys, r.key)
	}
	source, err := filepath.Abs("../python/src")
	if err = errors.Join(err, os.WriteFile(trusted, []byte(strings.Join(keys, "\n")), 0o600)); err != nil {
		return err
	}
	job := program(python, append([]string{"python/scan.py", strconv.Itoa(count), trusted}, dirs...)...)
	job.env = []string{"PYTHONPATH=" + source, "SPARK_LOCAL_DIRS=" + scratch,
		"PATH=" + filepath.Dir(binary) + ":" + filepath.Dir(tool("", "java")) + ":" + os.Getenv("PATH")}
	seconds, err := e.output(job)
	if err != nil {
		return err
	}
	elapsed, err := time.ParseDuration(strings.TrimSpace(seconds) + "s")
	if err != nil {
		return err
	}
	times, err := medians(readRounds, e.process(large.dsm("log", "--json")))
	if err != nil {
		return err
	}
	t.add("Spark, 2 executors of one core, "+text.Number(count)+" entries", rate(count, elapsed), rate(e.n, times[0]).of("`dsm log --json`"), atLeast(0.3))
	t.note("Spark plans the read, verifies two repositories and takes every column into the JVM. Its start-up and a first run are left out. `log` reads one shard, on all cores.")
	return discard(append(dirs, scratch)...)
}
