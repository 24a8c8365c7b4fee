package attach

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/ibex-fabric/ibex/internal/host/ipoib"
)

func TestOnlyPlainNamesReachTheHostsFile(t *testing.T) {
	at := func(address string) []netip.Addr { return []netip.Addr{netip.MustParseAddr(address)} }
	interfaces := []ipoib.Name{{Host: "gpu01", Interface: "ib1", Addresses: at("10.0.0.1")}, {Host: "gpu01", Interface: "ib0", Addresses: at("10.0.0.2")}}
	odd := []string{"localhost", "two words", "a\n192.0.2.1 b", "a#b", "-rf", strings.Repeat("x", 64), ""}
	for _, name := range odd {
		interfaces = append(interfaces, ipoib.Name{Host: name, Interface: "ib0", Addresses: at("10.0.0.3")})
	}
	if id := identity("gpu01", interfaces); id.Name != "gpu01" || id.Hosts != "10.0.0.1 gpu01 gpu01-ib1\n10.0.0.2 gpu01-ib0\n" {
		t.Errorf("got %q", id)
	}
	for _, name := range odd {
		if id := identity(name, interfaces); id.Name != "" {
			t.Errorf("the host name is %q", id.Name)
		}
	}
}
