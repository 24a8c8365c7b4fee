package routing

import (
	"fmt"
	"io"
	"strings"

	"github.com/ibex-fabric/ibex/ib"
)

// ParseRoots reads OpenSM's root_guid_file: a hexadecimal GUID on each line, and
// after it perhaps a name or a comment. Errors begin with name and the line.
func ParseRoots(name string, r io.Reader) ([]ib.GUID, error) {
	var roots []ib.GUID
	err := eachPlainLine(name, r, func(line string) error {
		line, _, _ = strings.Cut(line, "#")
		words := strings.Fields(strings.NewReplacer(",", " ", ";", " ", `"`, " ").Replace(line))
		for i, word := range words {
			// What follows the first GUID is a name, unless it is plainly another.
			guid, err := ib.ParseGUID(word)
			if i > 0 && !strings.HasPrefix(strings.ToLower(word), "0x") && (err != nil || len(word) < 16) {
				break
			}
			if err != nil || guid == 0 {
				return fmt.Errorf("%.40q is not a GUID such as 0x0002c90300000001", word)
			}
			roots = append(roots, guid)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	if len(roots) == 0 {
		return nil, fmt.Errorf("%s: no GUIDs: list one root switch on each line", name)
	}
	return roots, nil
}
