package logs

import (
	"strings"
	"testing"
)

func TestEachLayerHasItsLevel(t *testing.T) {
	var levels Levels
	if err := levels.Set("error, SM = debug"); err != nil {
		t.Fatal(err)
	}
	var out strings.Builder
	log := levels.Logger(&out)
	SM.Of(log).With("on", "spine1").Debug("heard")
	Host.Of(log).Warn("muted")
	Host.Of(log).Error("heard")
	if text := out.String(); strings.Count(text, "heard") != 2 || strings.Contains(text, "muted") || !strings.Contains(text, "layer=sm") {
		t.Error(text)
	}
}

func FuzzLevels(f *testing.F) {
	for _, text := range []string{"info", "warn,sm=debug", "", "sm=", "=debug", "disk=info"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var levels Levels
		if err := levels.Set(text); (err == nil) != (len(levels.of) > 0) {
			t.Errorf("%q gave %v and %v", text, err, levels.of)
		}
	})
}
