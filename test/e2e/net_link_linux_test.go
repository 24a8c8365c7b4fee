package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ibex-fabric/ibex/internal/cluster"
)

// eachUser has the stages for [confined].
var eachUser = map[string]string{"root": "exec", "nobody": "exec $nobody"}

// here returns the lines of a script that write a file.
func here(name, text string) string { return fmt.Sprintf("cat >%s <<'END'\n%s\nEND\n", name, text) }

func TestInterfacesLookLikeIPoIBs(t *testing.T) {
	t.Parallel()
	needNetwork(t)
	d := up(t, "--sm", "none")
	d.ibexSM("node5", "-F", os.DevNull, "-P", writeFile(t, d.dir, "partitions.conf", "Default=0x7fff, ipoib: ALL=full;\nBlue=0x3, ipoib: ALL=full;\n")).awaitOutput("SUBNET UP", 1)
	d.ibex("wait")
	out := d.net("node1", "PATH="+filepath.Dir(client)+`:$PATH; cd /sys/class/net
		show() { for name; do echo $name $(cat $name); done; }
		show ib1/type ib1/addr_len ib1/address ib1/mode ib1/pkey ib1/speed ib1/flags ib1/dev_port ib1.8003/pkey ib1.8003/parent ib1.8003/broadcast
		echo has $(ls /sys/class/infiniband/mlx5_1/device/net) at $(realpath ib1.8003/device) $(realpath lo).
		[ $(cat ib1.8003/iflink) = $(cat ib1/ifindex) ]
		ip -d link show type ipoib
		ibex link set node1/mlx5_1 --width 2x --speed EDR; ibex wait
		echo slowed; show ib1/speed ib1.8003/speed
		ibex link down node1/mlx5_1; ibex wait
		echo down; show ib1/speed ib1/carrier ib1/address
		ibex mend; ibex wait
		echo nested $(ibex exec node2 -- cat /sys/class/net/ib0/type)`)
	var status cluster.HostStatus
	d.json(&status, "status", "node1")
	hardware := map[string]string{}
	for _, i := range status.Interfaces {
		hardware[i.Name] = i.Hardware // which its neighbours are told
	}
	const blue = "00:ff:ff:ff:ff:12:40:1b:80:03:00:00:00:00:00:00:ff:ff:ff:ff"
	contains(t, out, "ib1/type 32 ib1/addr_len 20 ib1/address "+hardware["ib1"]+" ib1/mode datagram ib1/pkey 0xffff ib1/speed 400000 ib1/flags 0x1003 ib1/dev_port 0",
		"ib1.8003/pkey 0x8003 ib1.8003/parent ib1 ib1.8003/broadcast "+blue,
		"has ib1 ib1.8003 at /sys/devices/pci001b:00/001b:02:00.0/001b:03:00.0 /sys/devices/virtual/net/lo.",
		"ib1.8003@ib1: <BROADCAST,MULTICAST,UP,LOWER_UP>", "link/infiniband "+hardware["ib1.8003"]+" brd "+blue, "ipoib pkey 0x8003 mode datagram",
		"slowed ib1/speed 50000 ib1.8003/speed 50000", "down ib1/speed -1 ib1/carrier 0 ib1/address "+hardware["ib1"], "nested 32")
}

// routeClient waits with select, and receives in the ways that ip does not.
const routeClient = `import os, select, socket, struct, subprocess
def dump():
    s = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE)
    s.send(struct.pack("IHHII16x", 32, 18, 0x301, 1, 0))
    assert select.select([s], [], [], 60)[0]
    return s
prefix = bytes.fromhex("ff12401bffff")
s = dump()
assert s.fileno() < 1024
size = s.recv_into(bytearray(1), 1, socket.MSG_PEEK | socket.MSG_TRUNC)
print("recv", prefix in s.recv(size))
data, sender = dump().recvfrom(65536)
print("recvfrom", prefix in data, sender)
parts = [bytearray(100), bytearray(65536)]
dump().recvmsg_into(parts)
print("recvmsg", prefix in b"".join(parts))
s = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW | socket.SOCK_NONBLOCK)
try: s.recv(100)
except BlockingIOError: print("would block")
s.bind((0, 1))
subprocess.run("ibex link down node1/mlx5_0 && ibex wait", shell=True, check=True, stdout=subprocess.DEVNULL)
assert select.select([s], [], [], 60)[0]
data, sender = s.recvfrom(65536)
print("event", prefix in data, sender)
many = [dump() for _ in range(50)]
print("many", all(b"ib0" in s.recv(65536) for s in many))
s.close()
a, b = socket.socketpair()
os.dup2(b.fileno(), 761); a.send(b"plain")
print(socket.socket(fileno=761).recv(9))`

const routeScript = `/usr/bin/python3 client.py
	ip monitor link >events &
	monitor=$!
	until grep -qs 'ib0: <NO-CARRIER' events; do ibex mend; ibex wait; ibex link down node1/mlx5_0; ibex wait; sleep 0.02; done >/dev/null
	kill $monitor; wait $monitor || echo monitor ended $?
	echo apart $(unshare -Urn sh -c 'ip link set lo up; ip -o link' | cut -d' ' -f2,3).
	unshare -Urpf --mount-proc ip -o link show ib1 | grep -o 'brd 00:ff:ff:ff'
	echo other host $(ibex exec --net node2 -- ip -o link show ib1 | grep -o "$(ibex exec --net node2 -- cat /sys/class/net/ib1/address)" | wc -c)`

func TestRouteSocketsWorkAsBefore(t *testing.T) {
	t.Parallel()
	needNetwork(t, "/usr/bin/python3")
	for user, stage := range eachUser {
		t.Run(user, func(t *testing.T) {
			// The outer command's filter is the one that root's inner command has.
			_, p := confined(t, stage, here("client.py", routeClient)+here("script", routeScript)+`
				ibex run -- sh -ec 'ibex exec --net node1 -- sh -e script
					/usr/bin/python3 -c "import socket; print(\"outside\", socket.socket(socket.AF_NETLINK, socket.SOCK_RAW).fileno())"'`)
			contains(t, p.succeed(), "recv True recvfrom True (0, 0) recvmsg True would block event True (0, 1) many True b'plain'",
				"monitor ended 143 apart lo: <LOOPBACK,UP,LOWER_UP>. brd 00:ff:ff:ff other host 60 outside 3")
		})
	}
}

// changeScript tries each way of changing the network, and prints those that work.
const changeScript = `ip link set ib0 mtu 1500 2>/dev/null && echo link
	ip address add 192.0.2.1/24 dev ib0 2>/dev/null && echo address
	(echo 77 >/sys/class/net/ib0/tx_queue_len) 2>/dev/null && echo sysfs
	true`

// handedSocket has root send on a socket that a process without capabilities has made.
const handedSocket = `import os, socket, struct
a, b = socket.socketpair()
if os.fork() == 0:
    os.setuid(65534)
    s = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW)
    socket.send_fds(a, [b"x"], [s.fileno()])
    os._exit(0)
s = socket.socket(fileno=socket.recv_fds(b, 1, 1)[1][0])
s.send(struct.pack("IHHII4xi8xHHI", 40, 16, 5, 1, 0, socket.if_nametoindex("ib0"), 8, 4, 1400))
print("handed", struct.unpack_from("i", s.recv(4096), 16)[0])`

func TestACommandChangesItsNetworkOnlyWithItsOwnRights(t *testing.T) {
	t.Parallel()
	needNetwork(t, "/usr/bin/python3")
	_, p := confined(t, "export nobody; exec", here("change", changeScript)+here("handed.py", handedSocket)+here("script", `
		echo without capabilities: $(setpriv --bounding-set -net_admin sh change).
		echo as another user: $($nobody sh change).
		echo in a user namespace: $(unshare -Ur sh change).
		/usr/bin/python3 handed.py
		echo $(cd /sys/class/net/ib0; cat mtu tx_queue_len) as root: $(sh change) $(cd /sys/class/net/ib0; cat mtu tx_queue_len).
		ip -o address show ib0 | grep -o 192.0.2.1`)+`
		ibex run --net -- sh -e script
		$nobody ibex run --net -- sh -c 'echo ordinary: $(sh change) $(unshare -Ur sh change).'`)
	got := strings.Join(strings.Fields(p.succeed()), " ")
	const want = "without capabilities: . as another user: . in a user namespace: . handed -1 2044 500 as root: link address sysfs 1500 77. 192.0.2.1 ordinary: ."
	if got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestAnInterfacesSubdirectoriesAreListedAfresh(t *testing.T) {
	t.Parallel()
	needNetwork(t)
	contains(t, up(t).net("node1", `cd /sys/class/net/ib0/; ls >/dev/null
		ip link set ib0 down; `+client+` wait
		ip link set ib0 name other; ls statistics >/dev/null
		ip link set other name ib0; ls statistics`), "rx_bytes")
}
