#define _GNU_SOURCE
#include "relay.h"
#include <err.h>
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    LINKS = 256,
    CLIENT = 0,
    SERVER = 1
};

typedef struct link {
    int ends[2];
    bool swallowed;
} link_t;

/* Only the relay's thread touches the links. */
struct relay {
    int listener, port, server_port, control[2], count;
    atomic_int accepted;
    bool holding[2], swallowing, hiding;
    link_t links[LINKS];
    pthread_t thread;
};

static struct sockaddr_in loopback(int address, int port) {
    return (struct sockaddr_in){.sin_family = AF_INET,
                                .sin_port = htons(port),
                                .sin_addr.s_addr = htonl(0x7f000000 + address)};
}

int loopback_bind(int address, int *port) {
    struct sockaddr_in name = loopback(address, *port);
    int descriptor = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (bind(descriptor, (struct sockaddr *)&name, sizeof name) ||
        getsockname(descriptor, (struct sockaddr *)&name, &(socklen_t){sizeof name}))
        err(2, "bind");
    *port = ntohs(name.sin_port);
    return descriptor;
}

int loopback_connect(int address, int port, int flags) {
    struct sockaddr_in name = loopback(address, port);
    int descriptor = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | flags, 0);
    if (!connect(descriptor, (struct sockaddr *)&name, sizeof name) || errno == EINPROGRESS)
        return descriptor;
    close(descriptor);
    return -1;
}

static void drop(relay *self, int index) {
    /* A forked child may hold copies of these. */
    for (int end = CLIENT; end <= SERVER; end++) {
        struct linger abortive = {0};
        getsockopt(self->links[index].ends[end], SOL_SOCKET, SO_LINGER, &abortive,
                   &(socklen_t){sizeof abortive});
        if (!abortive.l_onoff)
            shutdown(self->links[index].ends[end], SHUT_RDWR);
        close(self->links[index].ends[end]);
    }
    self->links[index] = self->links[--self->count];
}

static void admit(relay *self) {
    int client = accept4(self->listener, NULL, NULL, SOCK_CLOEXEC);
    if (client < 0)
        return;
    if (self->count == LINKS)
        errx(2, "the relay is full");
    self->accepted++;
    int server = self->swallowing ? -1 : loopback_connect(1, self->server_port, 0);
    setsockopt(client, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(server, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    self->links[self->count++] = (link_t){{client, server}, self->swallowing};
    if (server < 0 && !self->swallowing)
        drop(self, self->count - 1);
}

static bool pass(const relay *self, link_t *link, int from) {
    char bytes[16384];
    ssize_t size = recv(link->ends[from], bytes, sizeof bytes, 0);
    if (size <= 0 && from == SERVER && self->hiding)
        return link->swallowed = true;
    return size > 0 &&
           (link->swallowed || send(link->ends[!from], bytes, size, MSG_NOSIGNAL) == size);
}

static void obey(relay *self, relay_order order) {
    self->holding[CLIENT] = order == RELAY_HOLD_REQUESTS || order == RELAY_HOLD_BOTH;
    self->holding[SERVER] = order == RELAY_HOLD_REPLIES || order == RELAY_HOLD_BOTH;
    self->swallowing = order == RELAY_SWALLOW_ALL;
    self->hiding = order == RELAY_HIDE_HANG_UPS;
    for (int i = self->count - 1; i >= 0; i--) {
        link_t *link = &self->links[i];
        if (order == RELAY_ABORT)
            setsockopt(link->ends[CLIENT], SOL_SOCKET, SO_LINGER, &(struct linger){1, 0},
                       sizeof(struct linger));
        if (order == RELAY_SWALLOW_OPEN || order == RELAY_SWALLOW_ALL)
            link->swallowed = true;
        else if (order >= RELAY_HANG_UP || (order == RELAY_FORWARD && link->swallowed))
            drop(self, i);
    }
}

static void *run(void *argument) {
    relay *self = argument;
    for (unsigned char order = RELAY_FORWARD; order != RELAY_STOP;) {
        struct pollfd watched[1 + LINKS][2] = {
            {{.fd = self->control[1], .events = POLLIN}, {.fd = self->listener, .events = POLLIN}}};
        for (int i = 0; i < self->count; i++) {
            const link_t *link = &self->links[i];
            for (int end = CLIENT; end <= SERVER; end++) {
                bool muted = self->holding[end] || (end == SERVER && link->swallowed);
                watched[1 + i][end] = (struct pollfd){muted ? -1 : link->ends[end], POLLIN, 0};
            }
        }
        poll((struct pollfd *)watched, 2 * (nfds_t)(1 + self->count), -1);
        for (int i = self->count - 1; i >= 0; i--)
            if ((watched[1 + i][CLIENT].revents && !pass(self, &self->links[i], CLIENT)) ||
                (watched[1 + i][SERVER].revents && !pass(self, &self->links[i], SERVER)))
                drop(self, i);
        if (watched[0][1].revents)
            admit(self);
        if (watched[0][0].revents && recv(self->control[1], &order, 1, 0) == 1) {
            obey(self, order);
            send(self->control[1], &order, 1, 0);
        }
    }
    return NULL;
}

relay *relay_open(int server_port) {
    relay *self = calloc(1, sizeof *self);
    if (!self)
        err(2, "relay");
    self->server_port = server_port;
    self->listener = loopback_bind(1, &self->port);
    if (listen(self->listener, 128) ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, self->control) ||
        pthread_create(&self->thread, NULL, run, self))
        err(2, "relay");
    return self;
}

int relay_port(const relay *self) {
    return self->port;
}

int relay_accepted(const relay *self) {
    return self->accepted;
}

void relay_command(relay *self, relay_order order) {
    unsigned char byte = order;
    if (send(self->control[0], &byte, 1, 0) != 1 || recv(self->control[0], &byte, 1, 0) != 1)
        err(2, "relay");
}

void relay_close(relay *self) {
    relay_command(self, RELAY_STOP);
    pthread_join(self->thread, NULL);
    close(self->listener);
    close(self->control[0]);
    close(self->control[1]);
    free(self);
}
