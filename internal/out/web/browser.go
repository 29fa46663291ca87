package web

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
)

// OpenBrowser shows the viewer in the user's browser. Every user can read a process's
// arguments, so the browser is given a private file that leads on to the URL.
func (v *Viewer) OpenBrowser() (err error) {
	command := []string{"xdg-open"}
	switch {
	case os.Getenv("BROWSER") != "":
		command = filepath.SplitList(os.Getenv("BROWSER"))[:1]
	case runtime.GOOS == "darwin":
		command = []string{"open"}
	case runtime.GOOS == "windows":
		command = []string{"rundll32", "url.dll,FileProtocolHandler"}
	case os.Getenv("DISPLAY") == "" && os.Getenv("WAYLAND_DISPLAY") == "":
		return errors.New("there is no display")
	}
	if v.launcher, err = os.MkdirTemp("", "dsm-web-"); err != nil {
		return err
	}
	file := filepath.Join(v.launcher, "open.html")
	page := fmt.Sprintf(`<!doctype html><meta name="referrer" content="no-referrer"><meta http-equiv="refresh" content="0;url=%s"><a href="%[1]s">Open the viewer</a>`, v.URL())
	if err := os.WriteFile(file, []byte(page), 0o600); err != nil {
		return err
	}
	browser := exec.Command(command[0], append(command[1:], file)...)
	if err := browser.Start(); err != nil {
		return err
	}
	go func() { _ = browser.Wait() }() // it may stay for as long as it likes
	return nil
}

func (v *Viewer) removeLauncher() error {
	if v.launcher == "" {
		return nil
	}
	return os.RemoveAll(v.launcher)
}
