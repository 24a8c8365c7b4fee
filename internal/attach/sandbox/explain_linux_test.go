package sandbox

import (
	"errors"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// These are the causes that a test cannot stage. Package attach stages the others.
func TestExplain(t *testing.T) {
	for _, test := range []struct {
		step step
		err  error
		when circumstances
		want string
	}{
		{openDevice, unix.EPERM, circumstances{root: true}, "--device /dev/fuse"},
		{mountFUSE, unix.ENODEV, circumstances{root: true}, "modprobe fuse"},
		{makeNamespace, unix.EPERM, circumstances{userNamespace: true, switchedOff: true}, "kernel.unprivileged_userns_clone=1"},
		{makeNamespace, unix.EINVAL, circumstances{userNamespace: true}, "no user namespaces"},
		{makeNamespace, unix.EPERM, circumstances{userNamespace: true, root: true, seccomp: true, appArmor: true}, "--cap-add SYS_ADMIN"},
		{makeNamespace, unix.EPERM, circumstances{userNamespace: true}, "lacks CAP_SYS_ADMIN"},
		{makeNamespace, unix.EACCES, circumstances{userNamespace: true, appArmor: true}, "apparmor_restrict_unprivileged_userns=0"},
		{arrangeMounts, unix.EPERM, circumstances{userNamespace: true, appArmor: true}, "apparmor_restrict_unprivileged_userns=0"},
		{arrangeMounts, unix.EACCES, circumstances{root: true, appArmor: true}, "apparmor=unconfined"},
		{arrangeMounts, unix.ENOSYS, circumstances{}, "Linux 5.2"},
		{arrangeMounts, unix.EINVAL, circumstances{root: true}, "chroot"},
		{openTUN, unix.EPERM, circumstances{root: true}, "--device /dev/net/tun"},
		{makeNetwork, unix.EPERM, circumstances{userNamespace: true, switchedOff: true}, "kernel.unprivileged_userns_clone=1"},
		{makeNetwork, unix.EPERM, circumstances{userNamespace: true, root: true, seccomp: true}, "--cap-add NET_ADMIN"},
		{makeNetwork, unix.EINVAL, circumstances{root: true}, "no network namespaces"},
		{arrangeNetwork, unix.EPERM, circumstances{userNamespace: true, appArmor: true}, "apparmor_restrict_unprivileged_userns=0"},
		{arrangeNetwork, unix.EROFS, circumstances{userNamespace: true}, "systempaths=unconfined"},
		{arrangeMounts, unix.ENOMEM, circumstances{}, "cannot allocate memory"},
	} {
		if got := explain(test.step, test.err, test.when); !errors.Is(got, test.err) || !strings.Contains(got.Error(), test.want) {
			t.Errorf("%+v: got %q", test, got)
		}
	}
	if got := explainTracing(1, unix.EPERM, circumstances{ptraceScope: "2"}); !strings.Contains(got, "ptrace_scope=1") {
		t.Errorf("under Yama: got %q", got)
	}
}
