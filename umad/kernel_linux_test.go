package umad_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/ibex-fabric/ibex/ib"
	"github.com/ibex-fabric/ibex/internal/porttest"
	"github.com/ibex-fabric/ibex/internal/testenv"
	"github.com/ibex-fabric/ibex/mad"
	"github.com/ibex-fabric/ibex/umad"
)

// The modules of Soft-RoCE and of umad, in the order in which they load.
var modules = []string{"crc32_generic", "ib_core", "ib_uverbs", "ib_umad", "udp_tunnel", "ip6_udp_tunnel", "rdma_rxe", "dummy"}

// With an IPv4 address, Soft-RoCE delivers no response to the port itself.
const (
	guestAddress = "fd77::1"
	addAdapter   = "rdma link add rxe0 type rxe netdev dummy0"
	guestInit    = `#!/bin/busybox sh
/bin/busybox --install -s /bin
export PATH=/usr/bin:/bin
mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t devtmpfs dev /dev
for module in /modules/*; do insmod $module; done
echo 0 > /proc/sys/net/ipv6/conf/dummy0/accept_dad
ip link set lo up; ip link set dummy0 up; ip -6 addr add ` + guestAddress + `/64 dev dummy0
` + addAdapter + `
UMAD_TEST_GUEST=1 /test -test.v -test.run='^TestRealKernel$'
poweroff -f
`
)

// TestRealKernel runs the conformance suite on Linux's own ib_umad, in a guest with no network.
func TestRealKernel(t *testing.T) {
	if os.Getenv("UMAD_TEST_GUEST") != "" {
		testInGuest(t)
		return
	}
	qemu, version := testenv.Program(t, "qemu-system-x86_64"), findKernel(t)
	ctx, cancel := context.WithTimeout(t.Context(), 3*testenv.Patience)
	defer cancel()
	out, err := exec.CommandContext(ctx, qemu, "-accel", "tcg", "-m", "512", "-nodefaults", "-nic", "none", "-display", "none",
		"-serial", "stdio", "-no-reboot", "-kernel", "/boot/vmlinuz-"+version, "-initrd", buildImage(t, version),
		"-append", "console=ttyS0 quiet loglevel=1 panic=-1 mitigations=off").CombinedOutput()
	t.Logf("Linux %s:\n%s", version, out)
	// The guest powers off whatever became of the test.
	if text := string(out); err != nil || !strings.Contains(text, "--- PASS: TestRealKernel (") || !strings.Contains(text, "TestRealKernel/removal") {
		t.Errorf("the guest did not pass (QEMU: %v)", err)
	}
}

func testInGuest(t *testing.T) {
	var ports []umad.PortInfo
	testenv.Eventually(t, "rxe0 with its address", func() bool {
		ports, _ = umad.Ports()
		gid, _ := os.ReadFile("/sys/class/infiniband/rxe0/ports/1/gids/1")
		return len(ports) == 1 && strings.HasPrefix(string(gid), "fd77")
	})
	if p := ports[0]; p.Device != "rxe0" || p.Port != 1 || p.LinkLayer != "Ethernet" || p.Path != "/dev/infiniband/umad0" {
		t.Errorf("got the port %+v", p)
	}
	gid, err := ib.ParseGID(guestAddress)
	if err != nil {
		t.Fatal(err)
	}
	porttest.Run(t, porttest.Kind{
		Open:     func() (mad.Port, error) { return umad.Open("", 0) },
		Features: mad.FeatureRMPP,
		Self:     mad.Address{QP: ib.QP1, QKey: ib.GeneralQKey, Global: true, GID: gid, GIDIndex: 1, HopLimit: 64},
		Remove:   exec.Command("sh", "-c", "/usr/bin/rdma link delete rxe0 && /usr/bin/"+addAdapter).Run,
	})
}

// findKernel returns the version of an installed kernel that has Soft-RoCE.
func findKernel(t *testing.T) string {
	if runtime.GOARCH != "amd64" {
		testenv.Need(t, errors.New("this is "+runtime.GOARCH), "an amd64 machine, whose programs the guest can run")
	}
	modinfo := testenv.Program(t, "modinfo")
	images, _ := filepath.Glob("/boot/vmlinuz-6.12.*")
	for _, image := range images {
		version := strings.TrimPrefix(image, "/boot/vmlinuz-")
		if file, err := os.Open(image); err == nil && file.Close() == nil && exec.Command(modinfo, "-k", version, "rdma_rxe").Run() == nil {
			return version
		}
	}
	testenv.Need(t, errors.New("none can be read in /boot"), "a Linux 6.12 with the module rdma_rxe")
	return ""
}

func output(t *testing.T, cmd *exec.Cmd) []byte {
	t.Helper()
	var complaint strings.Builder
	cmd.Stderr = &complaint
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %v\n%s", cmd.Args, err, &complaint)
	}
	return out
}

// buildImage returns the path of the guest's initial file system.
func buildImage(t *testing.T, version string) string {
	run := func(program string, args ...string) []byte {
		return output(t, exec.Command(testenv.Program(t, program), args...))
	}
	root := t.TempDir()
	put := func(path string, content []byte) {
		path = filepath.Join(root, path)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, content, 0o755)); err != nil {
			t.Fatal(err)
		}
	}
	for _, dir := range []string{"dev", "proc", "sys"} {
		put(dir+"/empty", nil)
	}
	put("init", []byte(guestInit))
	for path, name := range map[string]string{"bin/busybox": "busybox", "usr/bin/rdma": "rdma"} {
		program := testenv.Program(t, name)
		put(path, run("cat", program))
		libraries, _ := exec.Command("ldd", program).Output() // it fails on a static program
		for _, library := range regexp.MustCompile(`/\S+`).FindAllString(string(libraries), -1) {
			put(library, run("cat", library))
		}
	}
	for i, name := range modules {
		path := strings.TrimSpace(string(run("modinfo", "-k", version, "-n", name)))
		put(fmt.Sprintf("modules/%d-%s.ko", i, name), run("xz", "-dcf", path))
	}
	build := exec.Command("go", "test", "-c", "-vet=off", "-race=false", "-ldflags=-s", "-o", filepath.Join(root, "test"))
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	output(t, build)

	image := filepath.Join(t.TempDir(), "initrd")
	pack := exec.Command("sh", "-c", `find . | "$0" -o -H newc --quiet > "$1"`, testenv.Program(t, "cpio"), image)
	pack.Dir = root
	output(t, pack)
	return image
}
