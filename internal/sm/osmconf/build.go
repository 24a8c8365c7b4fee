package osmconf

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"

	"github.com/ibex-fabric/ibex/internal/sm"
	"github.com/ibex-fabric/ibex/internal/sm/partition"
	"github.com/ibex-fabric/ibex/internal/sm/routing"
)

// A builder holds what options set on the way to [Settings].
type builder struct {
	*Settings
	system bool

	limits        sm.Limits
	partitions    partition.Options
	noEnforcement bool
	qos           sm.QoS
}

func (b *builder) warn(s Setting, format string, args ...any) {
	if len(b.Warnings) < maxWarnings {
		b.Warnings = append(b.Warnings, s.Where+": "+fmt.Sprintf(format, args...))
	}
}

func (b *builder) build() error {
	for _, o := range options() {
		s := b.setting(o.name)
		var err error
		switch {
		case o.apply != nil:
			err = o.apply(b, s)
		case o.isUsual(s):
		case o.danger != "":
			err = fmt.Errorf("ibex does not implement it, and to ignore it would %s", o.danger)
		default:
			b.warn(s, "%s is not implemented, and is ignored", o.name)
		}
		if err != nil && s.Where == "" { // in a file at its default place
			return err
		} else if err != nil {
			return fmt.Errorf("%s: %s: %w", s.Where, o.name, err)
		}
	}
	b.Manager.Limits = new(b.limits)
	if b.noEnforcement {
		b.Manager.Enforce = sm.EnforceOff
	}
	if b.partitions.QoS {
		b.Manager.QoS = new(b.qos)
	}
	return nil
}

// isUsual reports whether ignoring a setting changes nothing.
func (o *option) isUsual(s Setting) bool {
	if s.Where != "" && isUsualFile(o.usual, s.Value) {
		_, err := os.Stat(s.Value)
		return err != nil
	}
	return o.usual == anything || sameValue(s.Value, o.usual)
}

// isUsualFile allows for each build of OpenSM having its own directory.
func isUsualFile(usual, name string) bool {
	return strings.HasPrefix(usual, systemDir) && path.Base(name) == path.Base(usual) && strings.Contains(name, "/etc/")
}

// loadPartitions takes a missing file for none only at OpenSM's own place for it:
// elsewhere a slip of the pen would open the subnet to all.
func (b *builder) loadPartitions(s Setting) error {
	if s.Value == null || s.Where == "" && !b.system {
		return nil
	}
	err := readFile(s.Value, func(r io.Reader) (err error) {
		b.Manager.Partitions, err = partition.Parse(s.Value, r, b.partitions)
		return err
	})
	switch {
	case err == nil:
		b.Warnings = append(b.Warnings, b.Manager.Partitions.Warnings...)
	case errors.Is(err, partition.ErrEmpty):
		b.Warnings = append(b.Warnings, err.Error()+", so every port is a full member of the default one")
	case !errors.Is(err, fs.ErrNotExist) || s.isFlag || !isUsualFile(usualPartitions, s.Value):
		return err
	}
	return nil
}

func (b *builder) setEngines(s Setting) (err error) {
	if s.Value != null {
		b.Manager.Routing.Engines, err = routing.ParseEngines(s.Value)
	}
	return err
}

// file makes an option that names a file, which parse reads.
func file[T any](field func(*builder) *T, parse func(string, io.Reader) (T, error)) func(*builder, Setting) error {
	return func(b *builder, s Setting) error {
		if s.Value == null {
			return nil
		}
		return readFile(s.Value, func(r io.Reader) (err error) {
			*field(b), err = parse(s.Value, r)
			return err
		})
	}
}
