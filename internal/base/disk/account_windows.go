package disk

import "io/fs"

// On Windows a new file inherits who may use it.
func accountOf(fs.FileInfo) (a account, known bool) { return a, false }

func linked(fs.FileInfo) bool { return false }
