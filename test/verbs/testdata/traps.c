/*
 * The limit for qperf's rc_lat: two processes make its system calls, and a listener does the least that
 * each needs. It reads the command, and for a post stores a byte and sends the events that are armed for.
 * There is no queue pair and no fabric. It prints the microseconds that a message takes one way.
 */
#include "end.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdatomic.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#define ROUNDS 50000
/* Linux 6.6 has these, and Debian 12's headers have not. */
#define SET_FLAGS SECCOMP_IOW(4, __u64)
#define SYNC_WAKE_UP 1

enum verb { ARM, POST, END };

/* Each side's completions are counted in shared memory. */
static struct { _Alignas(128) atomic_int sent, received; } *cq;
static int channel[2][2], armed[2] = {1, 1};
static pid_t pid[2];
static char command[32];

static void call(enum verb verb, int side) { syscall(SYS_getppid, verb, side); }

static void play(int side)
{
	char event[8];
	double began = milliseconds();
	if (side == 0)
		call(POST, side);
	/* Side 0 answers the reply to its post, and side 1 the next message. Each first waits until its own has been sent. */
	for (int posts = !side; posts < ROUNDS;) {
		EQUAL(read(channel[side][0], event, sizeof event), sizeof event);
		call(ARM, side);
		if (cq[side].sent == posts && cq[side].received == posts + side) {
			call(POST, side);
			posts++;
		}
	}
	if (side == 1)
		printf("%.2f\n", (milliseconds() - began) * 1e3 / (2 * ROUNDS));
	fflush(stdout);
	call(END, side);
	_exit(0);
}

static void complete(int side, atomic_int *count)
{
	++*count;
	if (armed[side])
		EQUAL(write(channel[side][1], command, 8), 8);
	armed[side] = 0;
}

static int listen_to_getppid(void)
{
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_getppid, 0, 1),
		BPF_STMT(BPF_RET, SECCOMP_RET_USER_NOTIF),
		BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
	};
	CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	int listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_SPEC_ALLOW,
			       &(struct sock_fprog){4, filter});
	CHECK(listener >= 0);
	ioctl(listener, SET_FLAGS, SYNC_WAKE_UP);
	return listener;
}

int main(void)
{
	int listener = listen_to_getppid();
	cq = mmap(NULL, 2 * sizeof *cq, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	CHECK(cq != MAP_FAILED && !pipe(channel[0]) && !pipe(channel[1]));
	for (int side = 0; side < 2; side++)
		if (!(pid[side] = fork()))
			play(side);
	for (int ended = 0; ended < 2;) {
		struct seccomp_notif n = {0};
		struct iovec whole = {command, sizeof command}, one = {command, 1};
		CHECK(!ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &n));
		int verb = n.data.args[0], side = n.data.args[1];
		EQUAL(process_vm_readv(n.pid, &whole, 1, &whole, 1, 0), sizeof command);
		armed[side] |= verb == ARM;
		ended += verb == END;
		if (verb == POST) {
			process_vm_writev(pid[!side], &one, 1, &one, 1, 0); /* the last finds its receiver gone */
			complete(!side, &cq[!side].received);
			complete(side, &cq[side].sent);
		}
		CHECK(!ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &(struct seccomp_notif_resp){n.id}));
	}
	while (wait(NULL) > 0)
		;
	return 0;
}
