/* A relay between a client and a server on loopback, which fails on command. */
#ifndef RELAY_H
#define RELAY_H

typedef struct relay relay;

typedef enum relay_order {
    RELAY_FORWARD,       /* back to normal; what was held moves on, what was swallowed is cut */
    RELAY_HOLD_REPLIES,  /* requests still arrive */
    RELAY_HOLD_REQUESTS, /* replies still arrive */
    RELAY_HOLD_BOTH,
    RELAY_SWALLOW_OPEN,  /* open connections go silent; new ones work */
    RELAY_SWALLOW_ALL,   /* new ones are accepted and silent too */
    RELAY_HIDE_HANG_UPS, /* a connection that the server closes only goes silent */
    RELAY_HANG_UP,       /* closes open connections */
    RELAY_ABORT,         /* resets them */
    RELAY_STOP
} relay_order;

relay *relay_open(int server_port);
int relay_port(const relay *self);
int relay_accepted(const relay *self);
/* Returns once the order is in force. */
void relay_command(relay *self, relay_order order);
void relay_close(relay *self);

/* A socket bound to a loopback address, such as 1 for 127.0.0.1. Port 0 picks a free one. */
int loopback_bind(int address, int *port);
/* A connection to a port of ours, or -1. `flags` are for socket(). */
int loopback_connect(int address, int port, int flags);

#endif
