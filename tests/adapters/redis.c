#define _GNU_SOURCE
#include "cpool_redis.h"
#include "fixture.h"
#include <stdlib.h>
#include <sys/socket.h>

static void check_next_borrower(cpool *pool, uint64_t created) {
    cpool_lease lease = borrow(pool);
    CHECK_TEXT(ASK(lease.conn, "ECHO mine"), "mine");
    give_back(&lease, false);
    CHECK_NUMBER(cpool_get_stats(pool).created, created);
}

Test(redis, the_reset_gets_past_whatever_a_borrower_left) {
    cpool *pool = pool_for((target){0});
    const char *const *mess = LIST("CLIENT REPLY OFF", "MONITOR", "PSUBSCRIBE *", "nonsense",
                                   "EVAL return(string.rep('x',900000)) 0", "BLPOP none 0.02");
    for (; *mess; mess++) {
        cpool_lease lease = borrow(pool);
        CHECK(subject->send(lease.conn, *mess));
        give_back(&lease, false);
        check_next_borrower(pool, 1);
    }
}

Test(redis, buffered_commands_and_replies_are_caught_even_when_released_unchanged) {
    install();
    cpool *pool = pool_for((target){0});
    cpool_lease lease = borrow(pool);
    char answer[16];
    redisAppendCommand(lease.conn, "ECHO first");
    CHECK(subject->send(lease.conn, "ECHO second"));
    CHECK(subject->receive(lease.conn, answer, sizeof answer));
    give_back(&lease, true);
    check_next_borrower(pool, 1);
    lease = borrow(pool);
    redisAppendCommand(lease.conn, "SADD numbers 1");
    give_back(&lease, true);
    check_next_borrower(pool, 2);
    CHECK_TEXT(ASK(outsider(), says->has, 1L), "0");
}

Test(redis, a_probe_finds_an_open_multi) {
    policy.alive_bypass_window_ms = 0;
    cpool *pool = pool_for((target){0});
    cpool_lease lease = borrow(pool);
    CHECK(ASK(lease.conn, "MULTI"));
    give_back(&lease, true);
    check_next_borrower(pool, 2);
}

static bool set_timeout(void *ctx, redisContext *conn, cpool_call *open) {
    (void)ctx, (void)open;
    return redisSetTimeout(conn, (struct timeval){.tv_sec = 77}) == REDIS_OK;
}

Test(redis, a_timeout_from_setup_holds_and_a_borrowers_does_not) {
    for (int with_setup = 0; with_setup < 2; with_setup++) {
        cpool_redis_options options = {environment("CPOOL_REDIS_URL"),
                                       .setup = with_setup ? set_timeout : NULL};
        cpool *pool = keep(cpool_redis_create(&options, &policy, NULL));
        for (int i = 0; i < 2; i++) {
            cpool_lease lease = borrow(pool);
            struct timeval limit;
            getsockopt(subject->descriptor(lease.conn), SOL_SOCKET, SO_RCVTIMEO, &limit,
                       &(socklen_t){sizeof limit});
            CHECK_NUMBER(limit.tv_sec, with_setup ? 77 : 0);
            redisSetTimeout(lease.conn, (struct timeval){.tv_sec = 5});
            give_back(&lease, false);
        }
    }
}

Test(redis, every_form_of_url_reaches_its_database) {
    const char *password = environment("CPOOL_SERVER_PASSWORD");
    const char *socket = environment("CPOOL_REDIS_SOCKET");
    char urls[4][256];
    snprintf(urls[0], 256, "unix://:%s@%s?db=3", password, socket);
    snprintf(urls[1], 256, "redis+unix://default:%s@%s?db=3", password, socket);
    snprintf(urls[2], 256, "REDIS://%s@localhost:%d/3/", password, server_port(subject));
    snprintf(urls[3], 256, "redis://:%s@:%d?db=3", password, server_port(subject));
    for (int i = 0; i < 4; i++) {
        cpool_lease lease = borrow(pool_for((target){.url = urls[i]}));
        CHECK_CONTAINS(ASK(lease.conn, "CLIENT INFO"), " db=3 ");
        give_back(&lease, false);
    }
    CHECK_CONTAINS(refusal_of((target){.url = "redis://localhost/one"}), "not a number");
    CHECK_CONTAINS(refusal_of((target){.url = "redis://localhost/1?db=2"}), "two databases");
    CHECK_CONTAINS(refusal_of((target){.url = "redis://localhost?cacert=a"}), "not rediss");
    CHECK_CONTAINS(refusal_of((target){.url = "unix://tmp/socket"}), "three slashes");
#ifndef CPOOL_REDIS_TLS
    CHECK_CONTAINS(refusal_of((target){.url = "rediss://localhost"}), "CPOOL_REDIS_TLS");
#endif
}

Test(redis, a_missing_password_is_permanent) {
    CHECK(!open_directly((target){.password = "", .database = "0"}, PATIENCE_MS) && call.permanent);
    CHECK_CONTAINS(call.message, "NOAUTH");
}

static void restart_with(const char *options) {
    setenv("CPOOL_REDIS_OPTIONS", options, 1);
    server_control("restart", "redis");
}

Test(redis, a_server_that_cannot_serve_yet_is_a_transient_failure) {
    char options[128];
    snprintf(options, sizeof options, "--replica-serve-stale-data no --replicaof 127.0.0.1 %d",
             refusing_port());
    restart_with(options);
    void *conn = open_directly((target){0}, PATIENCE_MS);
    restart_with("");
    CHECK(!conn && !call.permanent);
    CHECK_CONTAINS(call.message, "MASTERDOWN");
}

Test(redis, a_server_without_reset_costs_a_connection_and_one_without_auth_shows_no_password) {
    restart_with("--rename-command RESET gone --rename-command CONFIG hidden");
    cpool *pool = pool_for((target){0});
    check_next_borrower(pool, 1);
    check_next_borrower(pool, 2);
    restart_with("--rename-command AUTH gone");
    void *conn = open_directly((target){.password = MARKER}, PATIENCE_MS);
    restart_with("");
    CHECK(!conn && call.permanent && !strstr(call.message, MARKER));
}
