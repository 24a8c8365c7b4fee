//go:build !linux

package umad

import (
	"errors"
	"fmt"
	"io/fs"
	"runtime"

	"github.com/ibex-fabric/ibex/mad"
)

var errSystem = fmt.Errorf("umad devices are Linux's, and this is %s: %w", runtime.GOOS, errors.ErrUnsupported)

func sysfs() (fs.FS, error) { return nil, errSystem }

func open(PortInfo) (mad.Port, error) { return nil, errSystem }
