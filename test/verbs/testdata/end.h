/* One end of a connection, as the programs here use it. They wait for events, and never spin. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define HANG_MS 30000
#define SIZE (1 << 20)
#define REMOTE (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC)
#define ALL_ACCESS (IBV_ACCESS_LOCAL_WRITE | REMOTE)

#define CHECK(holds) do { if (!(holds)) { \
	fprintf(stderr, "%s:%d: %s does not hold (errno: %s)\n", __FILE__, __LINE__, #holds, strerror(errno)); \
	exit(1); } } while (0)
#define EQUAL(got, want) do { long long g_ = (got), w_ = (want); if (g_ != w_) { \
	fprintf(stderr, "%s:%d: %s is %lld, want %lld\n", __FILE__, __LINE__, #got, g_, w_); \
	exit(1); } } while (0)

/* What a peer must know of an end. */
struct address { uint64_t buffer; uint32_t qpn, rkey, lid, pid; };

struct end {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	char *buffer;
	struct address own, peer;
	int timeout, retries, rnr_retries, pkey_index;
	int depth; /* of the send queue */
};

static struct ibv_context *open_device(const char *name)
{
	struct ibv_device **list = ibv_get_device_list(NULL);
	struct ibv_context *context = NULL;
	CHECK(list);
	for (int i = 0; list[i]; i++)
		if (!strcmp(ibv_get_device_name(list[i]), name))
			context = ibv_open_device(list[i]);
	CHECK(context);
	ibv_free_device_list(list);
	return context;
}

static char *map(void *at, int protection)
{
	char *memory = mmap(at, SIZE, protection, MAP_PRIVATE | MAP_ANONYMOUS | (at ? MAP_FIXED : 0), -1, 0);
	CHECK(memory != MAP_FAILED);
	return memory;
}

static void make_qp(struct end *e, enum ibv_qp_type type, struct ibv_srq *srq)
{
	struct ibv_qp_init_attr init = {
		.send_cq = e->cq, .recv_cq = e->cq, .srq = srq, .qp_type = type, .cap = {e->depth, 15, 2, 2, 64},
	};
	CHECK(e->qp = ibv_create_qp(e->pd, &init));
	e->own.qpn = e->qp->qp_num;
}

/* The buffer is at a chosen address, or with NULL at any. */
static struct end end_without_qp(struct ibv_context *context, void *at)
{
	struct end e = {.context = context, .timeout = 14, .retries = 7, .rnr_retries = 7, .depth = 15};
	struct ibv_port_attr port;
	CHECK(!ibv_query_port(e.context, 1, &port));
	CHECK(e.pd = ibv_alloc_pd(e.context));
	CHECK(e.channel = ibv_create_comp_channel(e.context));
	CHECK(e.cq = ibv_create_cq(e.context, 63, NULL, e.channel, 0));
	e.buffer = map(at, PROT_READ | PROT_WRITE);
	CHECK(e.mr = ibv_reg_mr(e.pd, e.buffer, SIZE, ALL_ACCESS | IBV_ACCESS_MW_BIND));
	e.own = (struct address){(uintptr_t)e.buffer, 0, e.mr->rkey, port.lid, getpid()};
	return e;
}

static struct end open_end(const char *device, void *at)
{
	struct end e = end_without_qp(open_device(device), at);
	make_qp(&e, IBV_QPT_RC, NULL);
	return e;
}

static void connect_end(struct end *e, struct address peer)
{
	struct ibv_qp_attr a = {
		.port_num = 1, .pkey_index = e->pkey_index, .qp_access_flags = REMOTE, .path_mtu = IBV_MTU_4096,
		.dest_qp_num = peer.qpn, .ah_attr = {.dlid = peer.lid, .port_num = 1}, .rq_psn = 0xfffff0, .sq_psn = 0xfffff0,
		.max_dest_rd_atomic = 4, .max_rd_atomic = 4, .min_rnr_timer = 1,
		.timeout = e->timeout, .retry_cnt = e->retries, .rnr_retry = e->rnr_retries,
	};
	e->peer = peer;
	a.qp_state = IBV_QPS_INIT;
	CHECK(!ibv_modify_qp(e->qp, &a, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	a.qp_state = IBV_QPS_RTR;
	CHECK(!ibv_modify_qp(e->qp, &a, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
			     IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
	a.qp_state = IBV_QPS_RTS;
	CHECK(!ibv_modify_qp(e->qp, &a, IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
			     IBV_QP_MAX_QP_RD_ATOMIC));
}

/* A request is signaled, and goes from the start of one buffer to that of the other. */
struct request { struct ibv_send_wr wr; struct ibv_sge sge; };

static struct request request(struct end *e, enum ibv_wr_opcode opcode, uint32_t length)
{
	return (struct request){
		.wr = {.opcode = opcode, .num_sge = 1, .send_flags = IBV_SEND_SIGNALED, .wr.rdma = {e->peer.buffer, e->peer.rkey}},
		.sge = {(uintptr_t)e->buffer, length, e->mr->lkey},
	};
}

static int post(struct end *e, struct request r)
{
	struct ibv_send_wr *bad;
	r.wr.sg_list = &r.sge;
	return ibv_post_send(e->qp, &r.wr, &bad);
}

static void await_readable(int fd)
{
	struct pollfd p = {fd, POLLIN};
	CHECK(poll(&p, 1, HANG_MS) == 1);
}

/* After a removal the channel ends, and only what was flushed is left. */
static struct ibv_wc await(struct end *e)
{
	struct ibv_wc wc;
	struct ibv_cq *cq;
	void *unused;
	while (!ibv_poll_cq(e->cq, 1, &wc)) {
		ibv_req_notify_cq(e->cq, 0);
		if (ibv_poll_cq(e->cq, 1, &wc))
			break;
		await_readable(e->channel->fd);
		if (ibv_get_cq_event(e->channel, &cq, &unused)) {
			CHECK(ibv_poll_cq(e->cq, 1, &wc) == 1);
			break;
		}
		ibv_ack_cq_events(cq, 1);
	}
	return wc;
}

static int perform(struct end *e, struct request r)
{
	CHECK(!post(e, r));
	return await(e).status;
}

/* It passes over events of other types. */
static struct ibv_async_event await_event(struct end *e, enum ibv_event_type type)
{
	struct ibv_async_event event;
	do {
		await_readable(e->context->async_fd);
		CHECK(!ibv_get_async_event(e->context, &event));
		ibv_ack_async_event(&event);
	} while (event.event_type != type);
	return event;
}

static void shell(const char *command) { EQUAL(system(command), 0); }

static double milliseconds(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

static int is_all(const char *memory, char value) { return memory[0] == value && !memcmp(memory, memory + 1, SIZE - 1); }
