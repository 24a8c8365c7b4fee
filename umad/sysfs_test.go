package umad

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/mad"
)

// machine makes a sysfs from ports such as "mlx5_0 1 active".
func machine(ports ...string) fstest.MapFS {
	sys := fstest.MapFS{}
	put := func(dir string, files map[string]string) {
		for name, text := range files {
			sys[dir+"/"+name] = &fstest.MapFile{Data: []byte(text + "\n")}
		}
	}
	put(madClass, map[string]string{"abi_version": "5"})
	for i, spec := range ports {
		words := strings.Fields(spec)
		device, number, kind := adapterClass+"/"+words[0], words[1], words[2]
		names := map[string]string{"ibdev": words[0], "port": number}
		put(fmt.Sprintf("%s/umad%d", madClass, i), names)
		if kind != "roce" && kind != "virtual" {
			put(fmt.Sprintf("%s/issm%d", madClass, i), names)
		}
		put(device, map[string]string{"node_type": "1: CA", "node_guid": "0002:c903:0000:0010"})
		put(device+"/ports/"+number, map[string]string{
			"state": "4: ACTIVE", "phys_state": "5: LinkUp", "link_layer": "InfiniBand", "cap_mask": "0x02514868",
			"lid": "0x1f", "lid_mask_count": "1", "sm_lid": "0x2", "sm_sl": "3", "gids/0": "fe80:0000:0000:0000:0002:c903:0000:001" + number,
		})
		put(device+"/ports/"+number, map[string]map[string]string{
			"roce":     {"link_layer": "Ethernet", "gids/0": ""},
			"init":     {"state": "2: INIT"},
			"polling":  {"state": "1: DOWN", "phys_state": "2: Polling"},
			"disabled": {"state": "1: DOWN", "phys_state": "3: Disabled"},
			"no-sm":    {"cap_mask": "0x00000400"},
			"damaged":  {"lid": "many"},
		}[kind])
	}
	return sys
}

func TestList(t *testing.T) {
	sys := machine("e 1 damaged", "d 1 no-sm", "c 1 virtual", "b 1 roce", "a 2 active", "going 1 active")
	delete(sys, adapterClass+"/going/node_guid")
	ports, err := list(sys)
	if err != nil || len(ports) != 4 {
		t.Fatalf("got %+v, %v", ports, err)
	}
	want := PortInfo{
		Identity: mad.Identity{
			Device: "a", Port: 2, NodeType: ib.Adapter, NodeGUID: 0x2c90300000010, PortGUID: 0x2c90300000012,
			State: ib.PortActive, LID: 31, LMC: 1, SMLID: 2, SMSL: 3, Features: mad.FeatureQP0 | mad.FeatureRMPP,
		},
		LinkLayer: "InfiniBand", PhysState: ib.PhysLinkUp, Path: "/dev/infiniband/umad4",
	}
	if ports[0] != want {
		t.Errorf("got %+v, want %+v", ports[0], want)
	}
	for _, p := range ports[1:] {
		if p.Features != mad.FeatureRMPP {
			t.Errorf("%s declares the features %b", p.name(), p.Features)
		}
	}
}

func TestListFailures(t *testing.T) {
	if ports, err := list(fstest.MapFS{}); ports != nil || err != nil {
		t.Errorf("with no adapter: got %v, %v", ports, err)
	}
	if _, err := list(machine("a 1 damaged")); err == nil || !strings.Contains(err.Error(), `lid holds "many"`) {
		t.Errorf("with a damaged file: got %v", err)
	}
	sys := machine("a 1 active")
	sys[madClass+"/abi_version"].Data = []byte("6\n")
	if _, err := list(sys); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("with another interface: got %v", err)
	}
}

func TestChoose(t *testing.T) {
	for _, test := range []struct {
		ports, device string
		port          uint8
		want          string
	}{
		{"a 1 roce, b 1 init, b 2 active, c 1 active", "", 0, "b port 2"},
		{"a 1 disabled, b 1 polling, b 2 init, c 1 init", "", 0, "b port 2"},
		{"a 1 polling, b 1 init", "", 0, "a port 1"},
		{"a 1 roce", "", 0, "a port 1"},
		{"a 1 active, b 1 polling, b 2 init", "b", 0, "b port 2"},
		{"a 1 active, a 2 roce, b 2 init", "", 2, "b port 2"},
		{"a 1 disabled", "a", 1, "a port 1"},
		{"a 1 disabled", "", 0, ""},
		{"a 1 active", "b", 0, ""},
		{"a 1 active", "a", 2, ""},
	} {
		ports, err := list(machine(strings.Split(test.ports, ",")...))
		if err != nil {
			t.Fatal(err)
		}
		got, err := choose(ports, test.device, test.port)
		if test.want == "" && !errors.Is(err, ErrNoPort) || test.want != "" && got.name() != test.want {
			t.Errorf("%+v: got %s, %v", test, got.name(), err)
		}
	}
}
