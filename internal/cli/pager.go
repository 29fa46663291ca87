package cli

import (
	"bufio"
	"cmp"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
)

// Paged gives write a buffered stdout, through the user's pager if stdout is a
// terminal. Recorded text must already be safe, since colours pass through.
func (e *Env) Paged(write func(w *bufio.Writer) error) error {
	if !isScreen(e.Stdout) {
		return buffered(e, write)
	}
	pager := pagerCommand()
	if pager == nil {
		return buffered(e, write)
	}
	pager.Stdout, pager.Stderr = e.Stdout, e.Stderr
	in, err := pager.StdinPipe()
	if err != nil {
		return err
	}
	if err := pager.Start(); err != nil {
		return err
	}
	// Ctrl-C is the pager's: to leave before it would strand the terminal.
	signal.Notify(make(chan os.Signal, 1), os.Interrupt)
	w := bufio.NewWriter(in)
	err = write(w)
	if quit := w.Flush(); quit != nil {
		err = nil // the user left the pager before the end
	}
	_ = in.Close() // the pager may have gone
	return cmp.Or(err, pager.Wait())
}

// pagerCommand follows git: an empty setting turns paging off.
func pagerCommand() *exec.Cmd {
	line, set := os.LookupEnv("DSM_PAGER")
	if !set {
		line, set = os.LookupEnv("PAGER")
	}
	if _, err := exec.LookPath("less"); !set && err == nil {
		line = "less"
	}
	if line == "" || runtime.GOOS == "windows" {
		return nil
	}
	pager := exec.Command("sh", "-c", line)
	if _, set := os.LookupEnv("LESS"); !set {
		pager.Env = append(os.Environ(), "LESS=FRX")
	}
	return pager
}
