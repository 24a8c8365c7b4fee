package verbs

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/ibex-fabric/ibex/internal/testutil/guest"
	"github.com/ibex-fabric/ibex/internal/testutil/testenv"
)

// Each benchmark measures ibex and what it is held against in turn, and reports the medians
// of its iterations. Run them with -benchtime 3x, on an idle machine.

// figures are the measurements of one benchmark, by unit.
type figures map[string][]float64

func (f figures) add(unit string, value float64) { f[unit] = append(f[unit], value) }

func (f figures) median(unit string) float64 {
	return slices.Sorted(slices.Values(f[unit]))[len(f[unit])/2]
}

func (f figures) report(b *testing.B, ratios ...[3]string) {
	b.ReportMetric(0, "ns/op")
	for unit := range f {
		b.ReportMetric(f.median(unit), unit)
	}
	for _, r := range ratios {
		b.ReportMetric(f.median(r[1])/f.median(r[2]), r[0])
	}
}

// number returns what the first group of a pattern matches.
func number(t testing.TB, text, pattern string) float64 {
	t.Helper()
	m := regexp.MustCompile(pattern).FindStringSubmatch(text)
	if m == nil {
		t.Fatalf("no %q in:\n%s", pattern, text)
	}
	value, err := strconv.ParseFloat(m[1], 64)
	if err != nil {
		t.Fatal(err)
	}
	return value
}

// In a row of perftest's, the average bandwidth and the typical latency.
const (
	perftestBandwidth = `(?m)^ \d+ +\d+ +[\d.]+ +([\d.]+)`
	perftestLatency   = `(?m)^ \d+ +\d+ +[\d.]+ +[\d.]+ +([\d.]+)`
)

// copyLimit returns the MiB/s of reading a process's memory and writing it to another place there.
func copyLimit(b *testing.B, size int) float64 {
	memory := make([]byte, 3*size)
	local := []unix.Iovec{{Base: &memory[0]}}
	local[0].SetLen(size)
	from := []unix.RemoteIovec{{Base: uintptr(unsafe.Pointer(&memory[size])), Len: size}}
	to := []unix.RemoteIovec{{Base: uintptr(unsafe.Pointer(&memory[2*size])), Len: size}}
	pid := os.Getpid()
	copies := 0
	began := time.Now()
	for ; time.Since(began) < time.Second; copies++ {
		_, readErr := unix.ProcessVMReadv(pid, local, from, 0)
		_, writeErr := unix.ProcessVMWritev(pid, local, to, 0)
		if readErr != nil || writeErr != nil {
			b.Fatal(readErr, writeErr)
		}
	}
	return float64(copies) * float64(size) / (1 << 20) / time.Since(began).Seconds()
}

func BenchmarkWriteBandwidth(b *testing.B) {
	need(b, "ib_write_bw")
	for _, size := range []int{1 << 20, 64 << 10} {
		b.Run(fmt.Sprint(size>>10, "KiB"), func(b *testing.B) {
			f := figures{}
			for b.Loop() {
				output := run(b, fmt.Sprintf("pair ib_write_bw -F -s %d -n %d", size, (1<<30)/size))
				f.add("ibex-MiB/s", number(b, output, perftestBandwidth))
				f.add("limit-MiB/s", copyLimit(b, size))
			}
			f.report(b, [3]string{"ratio", "ibex-MiB/s", "limit-MiB/s"})
		})
	}
}

func BenchmarkBesideLoopbackTCP(b *testing.B) {
	need(b, "qperf", "traps")
	f := figures{}
	for b.Loop() {
		output := run(b, "qperf_to_node8 -t 2 -m 1M rc_rdma_write_bw tcp_bw -m 1 rc_lat tcp_lat")
		f.add("rc-MB/s", number(b, output, `rc_rdma_write_bw:\s+bw\s+=\s+(\d+)`)/1e6)
		f.add("tcp-MB/s", number(b, output, `tcp_bw:\s+bw\s+=\s+(\d+)`)/1e6)
		f.add("rc-µs", number(b, output, `rc_lat:\s+latency\s+=\s+(\d+)`)/1e3)
		f.add("tcp-µs", number(b, output, `tcp_lat:\s+latency\s+=\s+(\d+)`)/1e3)
		limit, err := exec.Command(filepath.Join(programs, "traps")).CombinedOutput()
		if err != nil {
			b.Fatalf("%v: %s", err, limit)
		}
		f.add("limit-µs", number(b, string(limit), `^([\d.]+)\n$`))
	}
	f.report(b, [3]string{"bandwidth-ratio", "rc-MB/s", "tcp-MB/s"},
		[3]string{"latency-ratio", "rc-µs", "tcp-µs"}, [3]string{"limit-latency-ratio", "limit-µs", "tcp-µs"})
}

// The memory is what the daemon grows by, with the rings.
func BenchmarkManyQueuePairs(b *testing.B) {
	need(b, "faults")
	f := figures{}
	for b.Loop() {
		for _, count := range []string{"1000", "10000"} {
			output := run(b, `resident="grep VmRSS /proc/$(daemon_id)/status"; $resident; faults node8 scale `+count+` "$resident"`)
			f.add(count+"-ms", number(b, output, `(?m)^([\d.]+)$`))
			f.add(count+"-MB", (number(b, output, `(\d+) kB\n$`)-number(b, output, `(\d+) kB`))/1e3)
		}
	}
	f.report(b, [3]string{"time-ratio", "10000-ms", "1000-ms"}, [3]string{"memory-ratio", "10000-MB", "1000-MB"})
}

func BenchmarkMakeUnderTheFilter(b *testing.B) {
	need(b, "make", "edges")
	sources, err := filepath.Abs("testdata")
	if err != nil {
		b.Fatal(err)
	}
	const makefile = "all: $(addsuffix .o,1 2 3 4 5 6 7 8)\n%.o: ; gcc -O0 -c -o $@ $(SOURCES)/edges.c\n"
	dir := b.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "Makefile"), []byte(makefile), 0o644); err != nil {
		b.Fatal(err)
	}
	timed := fmt.Sprintf("began=$(date +%%s%%N); make -r -s -B -C %s SOURCES=%s; echo $(($(date +%%s%%N) - began))", dir, sources)
	f := figures{}
	for b.Loop() {
		outside, err := exec.Command("sh", "-ec", timed).CombinedOutput()
		if err != nil {
			b.Fatalf("%v: %s", err, outside)
		}
		f.add("outside-ms", number(b, string(outside), `(\d+)\n$`)/1e6)
		f.add("inside-ms", number(b, run(b, timed), `(\d+)\n$`)/1e6)
	}
	f.report(b, [3]string{"ratio", "inside-ms", "outside-ms"})
}

// besideSoftRoCE runs perftest on Soft-RoCE, and then on ibex.
const besideSoftRoCE = `cd /tmp; export PORT=18515
	ip link add d0 type dummy; ip link set d0 up; ip address add 192.0.2.1/24 dev d0; ip link set d0 mtu 9000
	rdma link add rxe0 type rxe netdev d0
	for test in "ib_write_bw -s 65536 -n 200" "ib_write_bw -s 65536 -n 5000" "ib_read_lat -n 200"; do
		$test -F -x 1 >log &
		until listening; do kill -0 $!; sleep 0.1; done
		echo Soft-RoCE $test; timeout 60 $test -F -x 1 127.0.0.1; wait
		echo ibex $test; ibex run -- sh -ec "$0 pair $test -F"
	done`

// It is a test only because a guest runs nothing else. It asserts no figure: read them with -v.
func TestBesideSoftRoCE(t *testing.T) {
	if !testenv.Long() && os.Getppid() != 1 {
		t.Skip("it is a benchmark: set IBEX_LONG=1")
	}
	providers, _ := filepath.Glob("/usr/lib/*/libibverbs/librxe-*.so")
	machine := guest.Machine{
		Modules: []string{"dummy"}, Programs: []string{"ib_write_bw", "ib_read_lat"}, Ibex: true,
		Files: append(providers, "/etc/libibverbs.d/rxe.driver"),
	}
	guest.Run(t, machine, func(t *testing.T) {
		cmd := exec.Command("sh", "-ec", prelude+besideSoftRoCE, prelude)
		cmd.WaitDelay = time.Second // a server may outlive a failure
		output, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("%v: %s", err, output)
		}
		for _, part := range regexp.MustCompile(`(?m)^(Soft-RoCE|ibex) (ib_.*)(?s:.*?)^ \d+ .*$`).FindAllStringSubmatch(string(output), -1) {
			if strings.Contains(part[2], "_bw") {
				t.Log(part[1], part[2], number(t, part[0], perftestBandwidth), "MiB/s")
			} else {
				t.Log(part[1], part[2], number(t, part[0], perftestLatency), "µs")
			}
		}
	})
}
