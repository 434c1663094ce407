/* One core's share of the server: a thread with its own listener and epoll loop. */
#ifndef HTTP_CORE_H
#define HTTP_CORE_H
#include "cpool.h"

#include <pthread.h>

struct core {
    pthread_t thread;
    cpool *pool;
    int listener; /* the thread closes it */
    int stop;     /* turns readable when the server is to stop, and stays so */
    int grace_ms; /* how long requests may take to finish after that */
};

/* The thread's body. */
void *core_run(void *core);

#endif
