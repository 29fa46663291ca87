package files

import (
	"path/filepath"
	"slices"
)

// environmentFiles are where a project keeps its live secrets. They are tried by name,
// since listing a folder takes as long as the folder is large.
var environmentFiles = [...]string{
	".env", ".env.local", ".env.development", ".env.development.local", ".env.staging", ".env.production",
	".env.production.local", ".envrc", ".dev.vars",
}

// maxDepth bounds how far above a call's folder its project's root is looked for.
const maxDepth = 16

// projectFolders returns a folder and those above it, up to the root of its project.
// A folder that is in none stands alone.
func projectFolders(dir string) []string {
	if dir == "" || isRemote(dir) {
		return nil
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil
	}
	folders := []string{dir}
	for !exists(filepath.Join(dir, ".git")) && !exists(filepath.Join(dir, ".dsm")) {
		above := filepath.Dir(dir)
		if above == dir || len(folders) == maxDepth {
			return folders[:1]
		}
		dir, folders = above, append(folders, above)
	}
	return folders
}

// Environments visits the environment files of the projects that some folders are in, up to so many bytes in all.
func Environments(dirs []string, left int, visit func(content []byte, folder string)) {
	var seen []string
	for _, dir := range slices.Compact(dirs) {
		for _, folder := range projectFolders(dir) {
			if slices.Contains(seen, folder) {
				continue
			}
			seen = append(seen, folder)
			for _, name := range environmentFiles {
				content := readRegular(filepath.Join(folder, name), left)
				visit(content, folder)
				left -= len(content)
			}
		}
	}
}
