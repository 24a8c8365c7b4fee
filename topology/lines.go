package topology

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxLineBytes = 64 << 10
	maxFileBytes = 1 << 30
)

var (
	errLongLine  = fmt.Errorf("the line is longer than the limit of %d bytes", maxLineBytes)
	errLargeFile = errors.New("the file is larger than the limit of 1 GiB")
)

// terminalCodes matches what sets colours, modes and window titles in a log.
var terminalCodes = regexp.MustCompile(`\x1b(\[[0-?]*[ -/]*[@-~]|\][^\a\x1b]*(\a|\x1b\\)|\(B)`)

// A lineReader cuts text into lines at LF or CR. The lines of a block of some 4 KiB share one string.
type lineReader struct {
	scanner *bufio.Scanner // of blocks of whole lines
	// What is left of the present block: up to its next LF, and after that.
	piece, block string
	size         int
	// Lines are numbered as an editor would: by LF, unless the file has none.
	feeds, returns int
	number         int // of the line last returned
}

func newLineReader(r io.Reader) *lineReader {
	// Without a byte order mark the bytes stay as they are: a description need not be UTF-8.
	lines := &lineReader{scanner: bufio.NewScanner(transform.NewReader(r, unicode.BOMOverride(transform.Nop)))}
	lines.scanner.Buffer(nil, maxLineBytes+1)
	lines.scanner.Split(lines.splitBlock)
	return lines
}

func (r *lineReader) splitBlock(data []byte, atEOF bool) (advance int, block []byte, err error) {
	if r.size == 0 {
		for magic, err := range binaryKinds {
			if bytes.HasPrefix(data, []byte(magic)) {
				return 0, nil, err
			}
		}
	}
	switch end := max(afterLast(data, '\n'), afterLast(data, '\r')); {
	case end > 0:
		return end, data[:end], nil
	case len(data) > maxLineBytes:
		return 0, nil, errLongLine
	case atEOF && len(data) > 0:
		return len(data), data, nil
	}
	return 0, nil, nil
}

// afterLast returns 0 if there is no such byte. Only the search forward is fast, so that tells first.
func afterLast(data []byte, c byte) int {
	if bytes.IndexByte(data, c) < 0 {
		return 0
	}
	return bytes.LastIndexByte(data, c) + 1
}

// next returns the next line without terminal codes, or io.EOF.
func (r *lineReader) next() (string, error) {
	r.number = r.feeds + 1
	if r.feeds == 0 {
		r.number += r.returns
	}
	if r.piece == "" {
		if err := r.nextPiece(); err != nil {
			return "", err
		}
	}
	line, rest, atReturn := strings.Cut(r.piece, "\r")
	line, atFeed := strings.CutSuffix(line, "\n")
	r.size += len(r.piece) - len(rest)
	r.piece = rest
	switch {
	case r.size > maxFileBytes:
		return "", errLargeFile
	case atReturn:
		r.returns++
	case atFeed:
		r.feeds++
	}
	if strings.IndexByte(line, '\x1b') >= 0 {
		line = terminalCodes.ReplaceAllString(line, "")
	}
	return line, nil
}

func (r *lineReader) nextPiece() error {
	if r.block == "" {
		if !r.scanner.Scan() {
			return cmp.Or(r.scanner.Err(), io.EOF)
		}
		r.block = r.scanner.Text()
	}
	end := cmp.Or(strings.IndexByte(r.block, '\n')+1, len(r.block))
	r.piece, r.block = r.block[:end], r.block[end:]
	return nil
}
