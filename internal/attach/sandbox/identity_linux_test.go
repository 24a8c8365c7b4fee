package sandbox

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

const machineHosts = `# a login node
127.0.0.1	localhost localhost.localdomain # itself
127.0.1.1 login Node1
127.0.1.2 node2
ff02::1 ip6-allnodes
192.0.2.7 node1 storage
nonsense here
::1`

func TestTheClustersNamesHideTheMachines(t *testing.T) {
	const cluster = "10.0.0.1 node1\n10.0.0.2 node2\n"
	const want = `127.0.0.1 localhost
::1 localhost
127.0.0.1 localhost.localdomain
127.0.1.1 login
ff02::1 ip6-allnodes
` + cluster
	if diff := cmp.Diff(want, mergeHosts(machineHosts, cluster)); diff != "" {
		t.Error(diff)
	}
}

// A nested command merges what was merged before.
func FuzzMergeHosts(f *testing.F) {
	f.Add(machineHosts)
	f.Fuzz(func(t *testing.T, machine string) {
		const cluster = "10.0.0.1 node1\n"
		once := mergeHosts(machine, cluster)
		if twice := mergeHosts(once, cluster); twice != once || !strings.HasSuffix(once, "\n"+cluster) {
			t.Errorf("got %q, and then %q", once, twice)
		}
	})
}
