package sandbox

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/ibex-fabric/ibex/internal/attach/netns"
)

// A step is one that a system may refuse.
type step string

const (
	makeNamespace step = "make a mount namespace"
	openDevice    step = "open /dev/fuse"
	arrangeMounts step = "arrange the namespace's mounts"
	mountFUSE     step = "mount FUSE"

	makeNetwork    step = "make a network namespace"
	openTUN        step = "open /dev/net/tun"
	arrangeNetwork step = "set up the network namespace"
	joinNetwork    step = "enter the host's network namespace"
)

// circumstances tell apart the many causes of the same few errors.
type circumstances struct {
	userNamespace bool // one is needed, for want of CAP_SYS_ADMIN
	root          bool
	switchedOff   bool // Debian's setting
	appArmor      bool // Ubuntu's setting
	seccomp       bool
	ptraceScope   string
}

func observe(userNamespace bool) circumstances {
	setting := func(name string) string {
		value, _ := os.ReadFile("/proc/sys/kernel/" + name) // most kernels have only some
		return strings.TrimSpace(string(value))
	}
	seccomp, _ := unix.PrctlRetInt(unix.PR_GET_SECCOMP, 0, 0, 0, 0)
	return circumstances{
		userNamespace: userNamespace,
		root:          os.Geteuid() == 0,
		switchedOff:   setting("unprivileged_userns_clone") == "0",
		appArmor:      setting("apparmor_restrict_unprivileged_userns") == "1",
		seccomp:       seccomp > 0,
		ptraceScope:   setting("yama/ptrace_scope"),
	}
}

// explain adds the likely cause of a refusal, and its remedy.
func explain(s step, err error, c circumstances) error {
	var advice string
	switch {
	case s == openDevice, s == mountFUSE && errors.Is(err, unix.ENODEV):
		advice = adviseOnDevice(err, "FUSE", "/dev/fuse", "fuse")
	case s == openTUN:
		advice = adviseOnDevice(err, "TUN", netns.TUNPath, "tun")
	case s == joinNetwork && (errors.Is(err, unix.EPERM) || errors.Is(err, unix.EINVAL)):
		advice = "it takes the user and the privileges that the cluster has; run this command as you ran that one, and in the same container"
	case s == arrangeNetwork && errors.Is(err, unix.EROFS):
		advice = "start the container with `--cap-add SYS_ADMIN --cap-add NET_ADMIN`, or with `--security-opt systempaths=unconfined`"
	case errors.Is(err, unix.ENOSYS) && !c.seccomp:
		advice = "it takes Linux 5.2 or later"
	case s == arrangeMounts && errors.Is(err, unix.EINVAL):
		advice = "the root directory may not be a mount, as in a chroot; bind it onto itself with `mount --rbind DIR DIR` before entering it"
	case errors.Is(err, os.ErrPermission), errors.Is(err, unix.ENOSYS):
		advice = adviseOnRefusal(s, c)
	case errors.Is(err, os.ErrNotExist):
		advice = "mount /proc and /sys, which are needed"
	case s.makesNamespaces():
		advice = adviseOnShortage(s, err, c)
	}
	if advice == "" {
		return fmt.Errorf("cannot %s: %w", s, err)
	}
	return fmt.Errorf("cannot %s: %w: %s", s, err, advice)
}

func (s step) makesNamespaces() bool { return s == makeNamespace || s == makeNetwork }

func adviseOnShortage(s step, err error, c circumstances) string {
	full, absent := errors.Is(err, unix.ENOSPC), errors.Is(err, unix.EINVAL)
	switch {
	case full && s == makeNetwork && c.userNamespace:
		return "user or network namespaces are off or used up; raise the limits with " +
			"`sysctl user.max_user_namespaces=15000 user.max_net_namespaces=15000`"
	case full && s == makeNetwork:
		return "network namespaces are off or used up; raise the limit with `sysctl user.max_net_namespaces=15000`"
	case full && c.userNamespace:
		return "user namespaces are off or used up; raise the limit with `sysctl user.max_user_namespaces=15000`, or run as root"
	case full:
		return "mount namespaces are used up; raise the limit with `sysctl user.max_mnt_namespaces=15000`"
	case absent && c.userNamespace:
		return "this kernel has no user namespaces; run as root"
	case absent && s == makeNetwork:
		return "this kernel has no network namespaces"
	}
	return ""
}

func adviseOnDevice(err error, name, path, module string) string {
	switch {
	case errors.Is(err, unix.EACCES):
		return fmt.Sprintf("this user may not use %s; have root run `chmod 666 %s`, which is how most distributions set it", name, path)
	case errors.Is(err, unix.EPERM):
		return fmt.Sprintf("the container or service may not use the device; start a container with `--device %s`, or give a service `DeviceAllow=%[1]s`", path)
	case errors.Is(err, unix.ENOENT), errors.Is(err, unix.ENODEV), errors.Is(err, unix.ENXIO):
		return fmt.Sprintf("%s is missing; load it with `modprobe %s`, or start the container with `--device %s`", name, module, path)
	}
	return ""
}

func adviseOnRefusal(s step, c circumstances) string {
	unprivileged := c.userNamespace && !c.root
	containerFlags := "--device /dev/fuse --cap-add SYS_ADMIN --security-opt apparmor=unconfined"
	if s == makeNetwork || s == arrangeNetwork {
		containerFlags += " --device /dev/net/tun --cap-add NET_ADMIN"
	}
	switch {
	case unprivileged && s.makesNamespaces() && c.switchedOff:
		return "user namespaces are off for ordinary users; turn them on with `sysctl kernel.unprivileged_userns_clone=1`, or run as root"
	case c.seccomp && (s.makesNamespaces() || !c.appArmor):
		return "a seccomp filter or a container's policy forbids it; start the container with `" + containerFlags +
			"`, and as an ordinary user also `--security-opt seccomp=unconfined`"
	case unprivileged && c.appArmor:
		return "AppArmor restricts user namespaces; allow them with `sysctl kernel.apparmor_restrict_unprivileged_userns=0`, " +
			"give this program a profile with `userns,`, or run as root"
	case c.userNamespace:
		return "the process lacks CAP_SYS_ADMIN, and a user namespace, which would make up for it, is refused (as in a chroot); " +
			"run as root, or start the container with `" + containerFlags + "`"
	}
	return "a security module such as AppArmor or SELinux forbids it; start the container with `" + containerFlags + "`"
}

func explainTracing(thread int, err error, c circumstances) string {
	advice := "the program is set-user-ID, unreadable or has made itself non-dumpable; run it as root"
	switch {
	case c.ptraceScope == "3", c.ptraceScope == "2" && !c.root:
		advice = "Yama forbids tracing; it takes `sysctl kernel.yama.ptrace_scope=1`"
	case c.root:
		advice = "it takes CAP_SYS_PTRACE, and a seccomp filter that allows process_vm_writev"
	}
	return fmt.Sprintf("thread %d cannot be told the size of a message that is longer than its buffer, nor move a megabyte at once, "+
		"because that takes the right to trace it (%v): %s", thread, err, advice)
}
