//go:build !unix

package doctor

import "os"

// mayWrite tries only files, since a folder cannot be tried without a change.
func mayWrite(path string) error {
	if info, err := os.Stat(path); err != nil || info.IsDir() {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	return file.Close()
}

func owns(string) bool { return true }
