package attach

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/ibex-fabric/ibex/internal/attach/sandbox"
	"github.com/ibex-fabric/ibex/internal/host/ipoib"
)

// hostName leaves room for an interface in the 64 bytes that Linux allows.
var hostName = regexp.MustCompile(`^\w[\w.-]{0,56}$`)

// usable keeps a node description from adding to /etc/hosts, or from taking loopback's name.
func usable(name string) bool {
	return hostName.MatchString(name) && !strings.EqualFold(name, "localhost")
}

// identity gives each host's name to the first of its interfaces.
func identity(host string, interfaces []ipoib.Name) (id sandbox.Identity) {
	var hosts strings.Builder
	for i, n := range interfaces {
		if !usable(n.Host) {
			continue
		}
		if n.Host == host {
			id.Name = host
		}
		names := n.Host + "-" + n.Interface
		if i == 0 || interfaces[i-1].Host != n.Host {
			names = n.Host + " " + names
		}
		for _, address := range n.Addresses {
			fmt.Fprintln(&hosts, address, names)
		}
	}
	id.Hosts = hosts.String()
	return id
}
