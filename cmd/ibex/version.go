package main

import "runtime/debug"

// version is the module's, and the commit. A version between tags has the commit
// in it, which is all that a binary from "go install ...@REVISION" knows.
func version() string {
	info, ok := debug.ReadBuildInfo()
	if !ok {
		return "unknown"
	}
	text := info.Main.Version
	for _, setting := range info.Settings {
		if setting.Key == "vcs.revision" {
			text += ", commit " + setting.Value
		}
	}
	return text + ", " + info.GoVersion
}
