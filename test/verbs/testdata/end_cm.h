/* An end of end.h whose connection rdma_cm makes. */
#include "end.h"
#include <arpa/inet.h>
#include <rdma/rdma_cma.h>

static struct rdma_event_channel *cm_channel;

/* It passes over events of other types. */
static struct rdma_cm_id *await_cm(enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event, got;
	do {
		await_readable(cm_channel->fd);
		CHECK(!rdma_get_cm_event(cm_channel, &event));
		got = *event;
		rdma_ack_cm_event(event);
	} while (got.event != type);
	return got.id;
}

static struct rdma_cm_id *new_id(void)
{
	struct rdma_cm_id *id;
	CHECK(cm_channel || (cm_channel = rdma_create_event_channel()));
	CHECK(!rdma_create_id(cm_channel, &id, NULL, RDMA_PS_TCP));
	return id;
}

/* It returns the port, in the network's order of bytes. */
static in_port_t listen_on_any(void)
{
	struct rdma_cm_id *id = new_id();
	CHECK(!rdma_bind_addr(id, (void *)&(struct sockaddr_in){AF_INET}) && !rdma_listen(id, 0));
	return rdma_get_src_port(id);
}

static struct rdma_cm_id *route_to(const char *ip, in_port_t port)
{
	struct rdma_cm_id *id = new_id();
	CHECK(!rdma_resolve_addr(id, NULL, (void *)&(struct sockaddr_in){AF_INET, port, {inet_addr(ip)}}, HANG_MS));
	await_cm(RDMA_CM_EVENT_ADDR_RESOLVED);
	CHECK(!rdma_resolve_route(id, HANG_MS));
	return await_cm(RDMA_CM_EVENT_ROUTE_RESOLVED);
}

static void give_qp(struct rdma_cm_id *id, struct end *e)
{
	struct ibv_qp_init_attr init = {.send_cq = e->cq, .recv_cq = e->cq, .qp_type = IBV_QPT_RC, .cap = {e->depth, 15, 2, 2, 64}};
	CHECK(!rdma_create_qp(id, e->pd, &init));
	e->qp = id->qp;
}

static void connect_id(struct rdma_cm_id *id, struct end *e)
{
	uint8_t timeout = e->timeout;
	give_qp(id, e);
	CHECK(!rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, 1));
	CHECK(!rdma_connect(id, &(struct rdma_conn_param){.retry_count = e->retries}));
	await_cm(RDMA_CM_EVENT_ESTABLISHED);
}

static void accept_id(struct rdma_cm_id *id, struct end *e)
{
	give_qp(id, e);
	CHECK(!rdma_accept(id, NULL));
}

static void destroy_id(struct rdma_cm_id *id)
{
	rdma_disconnect(id);
	rdma_destroy_qp(id);
	CHECK(!rdma_destroy_id(id));
}
