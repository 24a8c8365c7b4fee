package routing

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// colourCode matches what a terminal's log has around words.
var colourCode = regexp.MustCompile(`\x1b\[[0-9;?]*[A-Za-z]`)

// eachLine calls parse with every line that is not blank or a comment, trimmed.
// An error gets the file's name and the line's number.
func eachLine(name string, r io.Reader, parse func(line string) error) error {
	lines := bufio.NewScanner(transform.NewReader(r, unicode.BOMOverride(unicode.UTF8.NewDecoder())))
	number := 1
	for ; lines.Scan(); number++ {
		line := lines.Text()
		if strings.Contains(line, "\x1b") {
			line = colourCode.ReplaceAllString(line, "")
		}
		line = strings.TrimSpace(line)
		if strings.Contains(line, "\r") {
			return fmt.Errorf("%s:%d: a carriage return inside the line: save the file with LF or CRLF line ends", name, number)
		}
		if line == "" || line[0] == '#' {
			continue
		}
		if err := parse(line); err != nil {
			return fmt.Errorf("%s:%d: %w", name, number, err)
		}
	}
	if err := lines.Err(); errors.Is(err, bufio.ErrTooLong) {
		return fmt.Errorf("%s:%d: the line is longer than %d bytes", name, number, bufio.MaxScanTokenSize)
	} else if err != nil {
		return fmt.Errorf("read %s: %w", name, err)
	}
	return nil
}
