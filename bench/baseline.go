package main

import (
	"errors"
	"os"
	"time"
)

// bareLoop returns a trial that writes and syncs each record to a new file: the
// least that a durable append can cost.
func (e *env) bareLoop(records [][]byte) trial {
	return func() (time.Duration, error) {
		path := e.path("bare")
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
		if err != nil {
			return 0, err
		}
		elapsed, err := timed(func() error {
			return writeAll(records, 1, func(record []byte) error {
				if _, err := file.Write(record); err != nil {
					return err
				}
				return file.Sync()
			})
		})
		return elapsed, errors.Join(err, file.Close(), discard(path))
	}
}

// gitCommit returns a trial of `git commit --allow-empty` in a new repository
// with git's default settings, which neither sign nor sync a commit.
func (e *env) gitCommit() (trial, error) {
	dir := e.path("git")
	git := func(args ...string) command {
		return command{program: "git", args: args, env: []string{
			"GIT_DIR=" + dir + "/.git", "GIT_WORK_TREE=" + dir,
			"GIT_CONFIG_GLOBAL=" + os.DevNull, "GIT_CONFIG_NOSYSTEM=1",
			"GIT_AUTHOR_NAME=bench", "GIT_AUTHOR_EMAIL=bench@example.com",
			"GIT_COMMITTER_NAME=bench", "GIT_COMMITTER_EMAIL=bench@example.com",
		}}
	}
	if _, err := e.run(git("init", "--quiet", dir)); err != nil {
		return nil, err
	}
	return e.process(git("commit", "--quiet", "--allow-empty", "-m", string(eventList(1, nil)[0]))), nil
}
