/*
 * Transfers from this host to a copy of the program on another, under faults.
 *
 *   faults HOST verify ROUNDS COMMAND   writes and reads back, and runs COMMAND in mid-transfer
 *   faults HOST lose COMMAND            prints how a write ends after COMMAND, and when
 *   faults HOST refuse                  has one post fail among many that are not waited for
 *   faults HOST rounds COUNT KIND...    ends one side at a random moment of a stream of writes
 *   faults HOST heir                    writes to a process that has ended, and whose id another has
 *   faults HOST scale COUNT COMMAND     connects and uses so many queue pairs, prints the time, and runs COMMAND
 *
 * With CM_ADDRESS set to that of HOST, rounds connect by rdma_cm. With CM_CHURN set too, the
 * two sides connect and disconnect again and again, and the moment falls in any step of that.
 */
#include "end_cm.h"
#include <linux/sched.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/syscall.h>

/* The target's buffer has the same address in every program. */
#define FIXED ((void *)0x2000000000)

/* A buffer is also moved in so many slices, each posted without waiting for the last. */
#define SLICES 256
#define SLICE (SIZE / SLICES)

static const char *self, *host, *cm_address, *cm_churn;

static void put(int fd, const void *data, size_t size) { EQUAL(write(fd, data, size), size); }

static void get(int fd, void *data, size_t size)
{
	await_readable(fd);
	EQUAL(read(fd, data, size), size);
}

static void meet(struct end *e, int fd)
{
	struct address peer;
	char ready = 0;
	put(fd, &e->own, sizeof e->own);
	get(fd, &peer, sizeof peer);
	connect_end(e, peer);
	put(fd, &ready, 1);
	get(fd, &ready, 1);
}

static void swap_addresses(struct end *e, int fd)
{
	put(fd, &e->own, sizeof e->own);
	get(fd, &e->peer, sizeof e->peer);
}

/* Its queues hold a request for each slice. With an id, connecting makes the queue pair. */
static struct end deep_end(struct rdma_cm_id *id)
{
	struct end e = end_without_qp(id ? id->verbs : open_device("mlx5_0"), NULL);
	e.depth = SLICES;
	CHECK(!ibv_resize_cq(e.cq, SLICES));
	if (!id)
		make_qp(&e, IBV_QPT_RC, NULL);
	return e;
}

/* It returns the slice whose post has failed, or -1. */
static int move_in_slices(struct end *e, enum ibv_wr_opcode opcode)
{
	int refused = -1;
	for (int i = 0; i < SLICES; i++) {
		struct request r = request(e, opcode, SLICE);
		r.wr.wr_id = i;
		r.sge.addr += i * SLICE;
		r.wr.wr.rdma.remote_addr += i * SLICE;
		if (post(e, r)) {
			EQUAL(refused, -1);
			refused = i;
		}
	}
	for (int i = 0; i < SLICES; i++) {
		if (i == refused)
			continue;
		struct ibv_wc wc = await(e);
		EQUAL(wc.status, IBV_WC_SUCCESS);
		EQUAL(wc.wr_id, i);
	}
	return refused;
}

static struct end meet_writer(void)
{
	struct end e;
	if (!cm_address) {
		e = open_end("mlx5_0", FIXED);
		meet(&e, 0);
		return e;
	}
	in_port_t port = listen_on_any();
	put(0, &port, sizeof port);
	struct rdma_cm_id *id = await_cm(RDMA_CM_EVENT_CONNECT_REQUEST);
	e = end_without_qp(id->verbs, FIXED);
	accept_id(id, &e);
	await_cm(RDMA_CM_EVENT_ESTABLISHED); /* if it ends before that, its peer hears REJECTED, as on Linux */
	swap_addresses(&e, 0);
	while (cm_churn) {
		destroy_id(await_cm(RDMA_CM_EVENT_DISCONNECTED));
		accept_id(await_cm(RDMA_CM_EVENT_CONNECT_REQUEST), &e);
	}
	return e;
}

/* It tells its parent the target's id once it is connected and has written. */
static struct end meet_target(int socket, int parent)
{
	in_port_t port;
	struct rdma_cm_id *id = NULL;
	if (cm_address) {
		get(socket, &port, sizeof port);
		id = route_to(cm_address, port);
	}
	struct end e = deep_end(id);
	e.timeout = 9;
	e.retries = 2;
	if (id) {
		connect_id(id, &e);
		swap_addresses(&e, socket);
	} else {
		meet(&e, socket);
	}
	close(socket);
	memset(e.buffer, 'w', SIZE);
	EQUAL(perform(&e, request(&e, IBV_WR_RDMA_WRITE, SIZE)), IBV_WC_SUCCESS);
	put(parent, &e.peer.pid, sizeof(pid_t));
	while (cm_churn) {
		destroy_id(id);
		connect_id(id = route_to(cm_address, port), &e);
	}
	return e;
}

/* It fails if anything writes to the buffer for a while. */
static int stays_untouched(void)
{
	memset(FIXED, 'u', SIZE);
	usleep(5000);
	CHECK(is_all(FIXED, 'u'));
	return 0;
}

/* A child keeps the context, and so the queue pair, until the test lets go of the socket. */
static void leave_context_to_a_child(void)
{
	if (!fork())
		_exit(poll(&(struct pollfd){0, POLLRDHUP}, 1, -1) != 1);
}

/* The target is idle until it is told how to end. Its socket is descriptor 0. */
static int target(void)
{
	struct end e = meet_writer();
	char order = 0;
	if (read(0, &order, 1) < 1)
		return 0;
	switch (order) {
	case 'd':
		CHECK(!ibv_dereg_mr(e.mr));
		return stays_untouched() || read(0, &order, 1); /* the queue pair must stay until it has refused a write */
	case 'u':
		await_event(&e, IBV_EVENT_DEVICE_FATAL);
		EQUAL(ibv_dereg_mr(e.mr), EIO);
		if (cm_address)
			await_cm(RDMA_CM_EVENT_DEVICE_REMOVAL);
		return stays_untouched();
	case 'w':
		if (cm_address)
			await_cm(RDMA_CM_EVENT_DISCONNECTED);
		return read(0, &order, 1); /* a writer that is still there must not find it gone */
	case 'X':
		leave_context_to_a_child();
	case 'x':
		execlp(self, self, "successor", NULL);
		return 1;
	case 'p':
		leave_context_to_a_child();
	}
	return 0;
}

/* The target's id passes to a process that has the same stack, and memory at the same address. */
static int target_whose_id_is_reused(void)
{
	int status;
	map(FIXED, PROT_READ | PROT_WRITE);
	pid_t pid = fork();
	if (!pid)
		exit(target());
	CHECK(waitpid(pid, &status, 0) == pid && !status);
	struct clone_args args = {.exit_signal = SIGCHLD, .set_tid = (uintptr_t)&pid, .set_tid_size = 1};
	long heir = syscall(SYS_clone3, &args, sizeof args);
	if (!heir) {
		char step = 0;
		memset(FIXED, 'u', SIZE);
		put(0, &step, 1);
		get(0, &step, 1);
		_exit(!is_all(FIXED, 'u'));
	}
	CHECK(heir == pid && waitpid(pid, &status, 0) == pid);
	return status != 0;
}

static pid_t start_target(const char *role, int *socket)
{
	int ends[2];
	CHECK(!socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends));
	pid_t pid = fork();
	if (!pid) {
		dup2(ends[1], 0);
		execlp("ibex", "ibex", "exec", host, "--", self, role, NULL);
		_exit(127);
	}
	close(ends[1]);
	*socket = ends[0];
	return pid;
}

static int status_of(pid_t pid)
{
	int status;
	CHECK(waitpid(pid, &status, 0) == pid);
	return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

static int verify(int rounds, const char *command)
{
	static char sent[SIZE];
	int socket;
	pid_t peer = start_target("target", &socket), fault = 0;
	struct end e = deep_end(NULL);
	e.timeout = 12;
	meet(&e, socket);
	/* The rounds count from the end of the command, and go on while it runs. */
	if (!(fault = fork()))
		_exit(execlp("sh", "sh", "-ec", command, NULL));
	for (int status = 0; rounds > 0; rounds -= !fault) {
		for (int i = 0; i < SIZE / sizeof(long); i++)
			((long *)sent)[i] = random();
		memcpy(e.buffer, sent, SIZE);
		EQUAL(perform(&e, request(&e, IBV_WR_RDMA_WRITE, SIZE)), IBV_WC_SUCCESS);
		memset(e.buffer, 0, SIZE);
		EQUAL(perform(&e, request(&e, IBV_WR_RDMA_READ, SIZE)), IBV_WC_SUCCESS);
		CHECK(!memcmp(e.buffer, sent, SIZE));
		memfrob(sent, SIZE);
		memcpy(e.buffer, sent, SIZE);
		EQUAL(move_in_slices(&e, IBV_WR_RDMA_WRITE), -1);
		memset(e.buffer, 0, SIZE);
		EQUAL(move_in_slices(&e, IBV_WR_RDMA_READ), -1);
		CHECK(!memcmp(e.buffer, sent, SIZE));
		if (fault && waitpid(fault, &status, WNOHANG) == fault)
			fault = 0;
		EQUAL(status, 0);
	}
	shell("ibex verbs --json");
	close(socket);
	return status_of(peer);
}

static int lose(const char *command)
{
	int socket;
	pid_t peer = start_target("target", &socket);
	struct end e = open_end("mlx5_0", NULL);
	e.timeout = 13;
	e.retries = 3;
	meet(&e, socket);
	EQUAL(perform(&e, request(&e, IBV_WR_RDMA_WRITE, 100)), IBV_WC_SUCCESS);
	shell(command);
	double began = milliseconds();
	int status = perform(&e, request(&e, IBV_WR_RDMA_WRITE, 100));
	printf("status %d after %.0f ms\n", status, milliseconds() - began);
	fflush(stdout);
	shell("ibex verbs node1");
	close(socket);
	return status_of(peer);
}

/* The loss lets the posts get far ahead, so that the queue pair takes them late. */
static int refuse(void)
{
	int socket;
	pid_t peer = start_target("target", &socket);
	struct end e = deep_end(NULL);
	e.timeout = 17;
	meet(&e, socket);
	memset(e.buffer, 'w', SIZE);
	shell("ibex verbs fail node1 --call post_send --after 200 && ibex link set node1/mlx5_0 --loss 100% --for 200ms");
	EQUAL(move_in_slices(&e, IBV_WR_RDMA_WRITE), 200);
	EQUAL(perform(&e, request(&e, IBV_WR_RDMA_READ, SIZE)), IBV_WC_SUCCESS);
	for (int i = 0; i < SIZE; i++)
		EQUAL(e.buffer[i], i / SLICE == 200 ? 0 : 'w');
	close(socket);
	return status_of(peer);
}

/* The first write since the target's end comes when its id is in use again. */
static int write_to_heir(void)
{
	int socket;
	char step = 'p';
	pid_t peer = start_target("reused", &socket);
	struct end e = open_end("mlx5_0", NULL);
	meet(&e, socket);
	put(socket, &step, 1);
	get(socket, &step, 1);
	CHECK(perform(&e, request(&e, IBV_WR_RDMA_WRITE, 100)) != IBV_WC_SUCCESS);
	put(socket, &step, 1);
	close(socket);
	return status_of(peer);
}

static void connect_many(struct end *e, int fd, int count)
{
	struct ibv_qp **qps = calloc(count, sizeof *qps);
	struct address *own = calloc(count, sizeof *own), peer;
	for (int i = 0; i < count; i++) {
		make_qp(e, IBV_QPT_RC, NULL);
		qps[i] = e->qp;
		own[i] = e->own;
	}
	for (int i = 0; i < count; i++) {
		put(fd, &own[i], sizeof peer);
		get(fd, &peer, sizeof peer);
		e->qp = qps[i];
		connect_end(e, peer);
	}
	put(fd, &peer, 1);
	get(fd, &peer, 1);
	for (int i = 0; i < count; i++) {
		e->qp = qps[i];
		EQUAL(perform(e, request(e, IBV_WR_RDMA_WRITE, 8)), IBV_WC_SUCCESS);
	}
	put(fd, &peer, 1);
	get(fd, &peer, 1);
}

static int target_of_many(void)
{
	struct end e = open_end("mlx5_0", NULL);
	int count;
	put(0, "", 1);
	get(0, &count, sizeof count);
	connect_many(&e, 0, count);
	return read(0, &count, 1) != 0;
}

static int scale(int count, const char *command)
{
	int socket;
	char ready;
	pid_t peer = start_target("many", &socket);
	struct end e = open_end("mlx5_0", NULL);
	get(socket, &ready, 1);
	double began = milliseconds();
	put(socket, &count, sizeof count);
	connect_many(&e, socket, count);
	printf("%.1f\n", milliseconds() - began);
	fflush(stdout);
	shell(command);
	close(socket);
	return status_of(peer);
}

/* It exits with the status of the write that fails. */
static int stream(int socket, int parent)
{
	struct end e = meet_target(socket, parent);
	struct request r = request(&e, IBV_WR_RDMA_WRITE, 1 + random() % (random() % 2 ? SIZE : 4096));
	int status;
	for (int ahead = random() % 2 ? 0 : 100; ahead > 0; ahead--)
		post(&e, r); /* after a removal, the next fails too */
	do
		status = post(&e, r) == EIO ? IBV_WC_WR_FLUSH_ERR : await(&e).status;
	while (status == IBV_WC_SUCCESS);
	if (cm_address && status != IBV_WC_REM_ACCESS_ERR)
		await_cm(status == IBV_WC_WR_FLUSH_ERR ? RDMA_CM_EVENT_DEVICE_REMOVAL : RDMA_CM_EVENT_DISCONNECTED);
	return status;
}

static void one_round(const char *kind)
{
	char command[200];
	int socket, ready[2], want = IBV_WC_RETRY_EXC_ERR, want_of_target = 0;
	pid_t peer = start_target("target", &socket), pid;
	CHECK(!pipe2(ready, O_CLOEXEC));
	pid_t writer = fork();
	if (!writer)
		exit(stream(socket, ready[1]));
	close(ready[1]);
	get(ready[0], &pid, sizeof pid);
	close(ready[0]);
	usleep(random() % 3000);

	if (!strcmp(kind, "kill-target")) {
		kill(pid, SIGKILL);
		want_of_target = 128 + SIGKILL;
	} else if (!strcmp(kind, "kill-writer")) {
		put(socket, "w", 1);
		kill(writer, SIGKILL);
		want = 128 + SIGKILL;
	} else if (!strcmp(kind, "unplug-target")) {
		put(socket, "u", 1);
		snprintf(command, sizeof command, "ibex hca unplug %s/mlx5_0", host);
		shell(command);
	} else if (!strcmp(kind, "unplug-writer")) {
		put(socket, "w", 1);
		shell("ibex hca unplug node1/mlx5_0");
		want = IBV_WC_WR_FLUSH_ERR;
	} else if (!strcmp(kind, "dereg")) {
		put(socket, "d", 1);
		want = IBV_WC_REM_ACCESS_ERR;
	} else if (!strcmp(kind, "exec")) {
		put(socket, "x", 1);
	} else {
		put(socket, "X", 1);
		want = -1; /* a NAK or silence, as the child ends late or soon */
	}
	if (cm_churn) {
		/* What is left may wait minutes for an answer, as on Linux. That nothing leaks, and the next round works, is the test. */
		usleep(random() % 3000);
		kill(writer, SIGKILL);
		kill(peer, SIGTERM);
		status_of(writer);
		status_of(peer);
		close(socket);
	} else {
		int got = status_of(writer);
		if (want >= 0 && got != want || got <= 1)
			fprintf(stderr, "%s: the writer ended with %d, want %d\n", kind, got, want), exit(1);
		close(socket);
		EQUAL(status_of(peer), want_of_target);
	}
	if (!strncmp(kind, "unplug", 6))
		shell("ibex mend && ibex wait");
}

int main(int argc, char **argv)
{
	self = argv[0];
	host = argv[1];
	cm_address = getenv("CM_ADDRESS");
	cm_churn = getenv("CM_CHURN");
	if (!strcmp(argv[1], "target"))
		return target();
	if (!strcmp(argv[1], "reused"))
		return target_whose_id_is_reused();
	if (!strcmp(argv[1], "successor"))
		return map(FIXED, PROT_READ | PROT_WRITE), stays_untouched();
	if (!strcmp(argv[1], "many"))
		return target_of_many();
	if (!strcmp(argv[2], "heir"))
		return write_to_heir();
	if (!strcmp(argv[2], "refuse"))
		return refuse();
	if (!strcmp(argv[2], "scale"))
		return scale(atoi(argv[3]), argv[4]);
	if (!strcmp(argv[2], "verify"))
		return verify(atoi(argv[3]), argv[4]);
	if (!strcmp(argv[2], "lose"))
		return lose(argv[3]);
	for (int i = 0; i < atoi(argv[3]); i++)
		one_round(argv[4 + i % (argc - 4)]);
	return 0;
}
