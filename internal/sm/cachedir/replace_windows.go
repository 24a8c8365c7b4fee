package cachedir

import (
	"io/fs"
	"os"
)

// replace is as atomic as a rename is on Windows, which promises less than others.
func replace(path string, text []byte, mode fs.FileMode) error {
	if err := os.WriteFile(path+".new", text, mode); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}
