package plain_test

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	"github.com/ibex-fabric/ibex/internal/plain"
	"github.com/ibex-fabric/ibex/internal/smtest"
)

func FuzzPlain(f *testing.F) {
	for _, text := range append([]string{"né \U000e0041 \U0001f410"}, smtest.HostileDescriptions...) {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		shown := plain.Text(text)
		if smtest.Unsafe("."+shown) != "" || strings.ContainsAny(shown, "\n\t") || plain.Text(shown) != shown || len(shown) < len(text) {
			t.Errorf("%q became %q", text, shown)
		}
		var encoded bytes.Buffer
		var decoded string
		smtest.Check(t, json.NewEncoder(plain.JSON(&encoded)).Encode(text))
		smtest.Check(t, json.Unmarshal(encoded.Bytes(), &decoded))
		if smtest.Unsafe(encoded.String()) != "" || decoded != string([]rune(text)) {
			t.Errorf("%q became the JSON %q", text, &encoded)
		}
	})
}
