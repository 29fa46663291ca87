package disk

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Abs is [filepath.Abs] that takes ".." as the system does: from where a link
// leads, also if the working directory was entered through one.
func Abs(name string) (string, error) {
	const separator = string(filepath.Separator)
	parts := strings.Split(filepath.FromSlash(name), separator)
	for i, part := range slices.Backward(parts) {
		if part != ".." || separator != "/" { // Windows itself takes it as text
			continue
		}
		upward := strings.Join(parts[:i+1], separator)
		if !filepath.IsAbs(upward) {
			here, err := os.Getwd()
			if err != nil {
				return "", err
			}
			upward = here + separator + upward
		}
		if reached, err := filepath.EvalSymlinks(upward); err == nil {
			return filepath.Join(reached, filepath.Join(parts[i+1:]...)), nil
		}
		break
	}
	return filepath.Abs(name)
}
