package ib

import (
	"fmt"
	"strconv"
	"strings"
)

// A Width is the number of lanes in a link.
type Width uint8

// The widths.
const (
	Width1x  Width = 1
	Width2x  Width = 2
	Width4x  Width = 4
	Width8x  Width = 8
	Width12x Width = 12
)

var widths = names[Width]{"width", []string{Width1x: "1x", Width2x: "2x", Width4x: "4x", Width8x: "8x", Width12x: "12x"}}

func (w Width) String() string { return widths.format(w) }

// MarshalText implements [encoding.TextMarshaler].
func (w Width) MarshalText() ([]byte, error) { return []byte(w.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (w *Width) UnmarshalText(b []byte) error { return widths.parse(w, string(b)) }

// A Speed is the signalling generation of a lane. A faster one compares greater.
type Speed uint8

// The speeds.
const (
	SDR Speed = 1 + iota
	DDR
	QDR
	FDR10 // Mellanox's own: QDR's rate with FDR's leaner encoding
	FDR
	EDR
	HDR
	NDR
	XDR
)

var speeds = names[Speed]{"speed", []string{
	SDR: "SDR", DDR: "DDR", QDR: "QDR", FDR10: "FDR10", FDR: "FDR", EDR: "EDR", HDR: "HDR", NDR: "NDR", XDR: "XDR",
}}

var laneRates = [...]Rate{
	SDR: 2500, DDR: 5 * Gbps, QDR: 10 * Gbps, FDR10: 10 * Gbps, FDR: 14 * Gbps,
	EDR: 25 * Gbps, HDR: 50 * Gbps, NDR: 100 * Gbps, XDR: 200 * Gbps,
}

func (s Speed) String() string { return speeds.format(s) }

// MarshalText implements [encoding.TextMarshaler].
func (s Speed) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (s *Speed) UnmarshalText(b []byte) error { return speeds.parse(s, string(b)) }

// A Link is the width and speed at which a cable runs. The zero Link is no
// link, and its text is empty.
type Link struct {
	Width Width
	Speed Speed
}

// ParseLink reads ibnetdiscover's spelling, such as "4xHDR", in any case.
func ParseLink(s string) (Link, error) {
	var l Link
	end := strings.IndexAny(s, "xX") + 1
	if end == 0 {
		return Link{}, fmt.Errorf("%q is not a width and speed such as 4xHDR", s)
	}
	if err := widths.parse(&l.Width, s[:end]); err != nil {
		return Link{}, err
	}
	if err := speeds.parse(&l.Speed, s[end:]); err != nil {
		return Link{}, err
	}
	return l, nil
}

// Rate returns the link's nominal rate: 200 Gb/s for 4xHDR.
func (l Link) Rate() Rate {
	if int(l.Speed) >= len(laneRates) {
		return 0
	}
	return Rate(l.Width) * laneRates[l.Speed]
}

func (l Link) String() string {
	if l == (Link{}) {
		return ""
	}
	return l.Width.String() + l.Speed.String()
}

// MarshalText implements [encoding.TextMarshaler].
func (l Link) MarshalText() ([]byte, error) { return []byte(l.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (l *Link) UnmarshalText(b []byte) (err error) {
	*l = Link{}
	if len(b) > 0 {
		*l, err = ParseLink(string(b))
	}
	return err
}

// A Rate is a nominal data rate in Mb/s. Compare rates, never their codes.
type Rate uint32

// Gbps is one Gb/s.
const Gbps Rate = 1000

// String gives a rate such as "2.5 Gb/s".
func (r Rate) String() string {
	return strconv.FormatFloat(float64(r)/float64(Gbps), 'f', -1, 64) + " Gb/s"
}

// Code returns the code of the highest rate that does not exceed r, or 0 if
// there is none.
func (r Rate) Code() RateCode {
	var best RateCode
	for code, rate := range codedRates {
		if rate <= r && rate > codedRates[best] {
			best = RateCode(code)
		}
	}
	return best
}

// A RateCode is a rate as subnet administration records carry it. Codes were
// handed out as rates were invented, so their order means nothing: 5 is 5 Gb/s
// and 3 is 10.
type RateCode uint8

var codedRates = [...]Rate{
	2: 2500, 3: 10 * Gbps, 4: 30 * Gbps, 5: 5 * Gbps, 6: 20 * Gbps, 7: 40 * Gbps, 8: 60 * Gbps, 9: 80 * Gbps,
	10: 120 * Gbps, 11: 14 * Gbps, 12: 56 * Gbps, 13: 112 * Gbps, 14: 168 * Gbps, 15: 25 * Gbps, 16: 100 * Gbps,
	17: 200 * Gbps, 18: 300 * Gbps, 19: 28 * Gbps, 20: 50 * Gbps, 21: 400 * Gbps, 22: 600 * Gbps, 23: 800 * Gbps,
	24: 1200 * Gbps, 25: 1600 * Gbps,
}

// Rate returns the rate that c stands for, or 0 if c is not assigned.
func (c RateCode) Rate() Rate {
	if int(c) >= len(codedRates) {
		return 0
	}
	return codedRates[c]
}

// An MTU is the code of a largest payload. A larger one compares greater.
type MTU uint8

// The MTUs.
const (
	MTU256 MTU = 1 + iota
	MTU512
	MTU1024
	MTU2048
	MTU4096
)

// Bytes returns the size that m stands for, or 0 if m is not assigned.
func (m MTU) Bytes() int {
	if m < MTU256 || m > MTU4096 {
		return 0
	}
	return 128 << m
}

// String gives the size in bytes.
func (m MTU) String() string { return strconv.Itoa(m.Bytes()) }
