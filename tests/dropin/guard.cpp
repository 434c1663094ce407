// cpool_guard owns one loan at most, and ends it exactly once.
#include "site.h"

#include <stdexcept>
#include <thread>
#include <type_traits>
#include <utility>
#include <vector>

static_assert(!std::is_copy_constructible_v<cpool_guard> &&
              !std::is_copy_assignable_v<cpool_guard>);
static_assert(std::is_nothrow_move_constructible_v<cpool_guard> &&
              std::is_nothrow_move_assignable_v<cpool_guard>);
static_assert(!std::is_convertible_v<cpool_guard, bool>);
static_assert(sizeof(cpool_guard) == sizeof(cpool_lease));

constexpr auto conn_of = [](auto &&guard) -> decltype(std::forward<decltype(guard)>(guard).conn()) {
    return guard.conn();
};
static_assert(std::is_invocable_v<decltype(conn_of), const cpool_guard &>);
static_assert(!std::is_invocable_v<decltype(conn_of), cpool_guard>);

static uint32_t lent(cpool *pool) {
    return cpool_get_stats(pool).active;
}

static void an_exception_releases(cpool *pool) {
    try {
        cpool_guard guard = cpool_acquire_guard(pool, nullptr);
        CHECK(guard && ++*guard.conn<int>() > 0 && lent(pool) == 1);
        throw std::runtime_error("on purpose");
    } catch (const std::runtime_error &) {
    }
}

static void a_failure_gives_an_empty_guard(cpool *pool) {
    cpool_guard first = cpool_acquire_guard(pool, nullptr);
    cpool_guard second = cpool_acquire_guard_within(pool, CPOOL_FOREVER, nullptr);
    cpool_error error;
    cpool_guard third = cpool_acquire_guard_within(pool, 0, &error);
    CHECK(first && second && !third && !third.conn() && error.status == CPOOL_WOULD_BLOCK);
    CHECK(third.release() == CPOOL_INVALID && lent(pool) == 2);
    CHECK(!cpool_acquire_guard(nullptr, &error) && error.status == CPOOL_INVALID);
}

static void a_move_passes_the_loan_on(cpool *pool) {
    cpool_guard first = cpool_acquire_guard(pool, nullptr);
    void *conn = first.conn();
    cpool_guard second(std::move(first));
    CHECK(!first && second.conn() == conn && lent(pool) == 1);

    first = cpool_acquire_guard(pool, nullptr);
    CHECK(lent(pool) == 2);
    first = std::move(second);
    CHECK(!second && first.conn() == conn && lent(pool) == 1);

    cpool_guard &same = first;
    first = std::move(same);
    CHECK(first.conn() == conn && lent(pool) == 1);

    std::vector<cpool_guard> guards;
    guards.push_back(std::move(first));
    guards.resize(100);
    std::thread([guard = std::move(guards[0]), conn] { CHECK(guard.conn() == conn); }).join();
}

static void each_ending_empties_the_guard(cpool *pool) {
    cpool_guard guard = cpool_acquire_guard(pool, nullptr);
    CHECK(guard.release() == CPOOL_OK && !guard && lent(pool) == 0);
    guard = cpool_acquire_guard(pool, nullptr);
    CHECK(guard.release_unchanged() == CPOOL_OK && !guard && lent(pool) == 0);

    guard = cpool_acquire_guard(pool, nullptr);
    CHECK(guard.evict() == CPOOL_OK && !guard);
    while (!cpool_get_stats(pool).closed_for[CPOOL_CLOSE_EVICTED])
        std::this_thread::yield();

    guard = cpool_acquire_guard(pool, nullptr);
    void *conn = guard.conn();
    CHECK(guard.detach() == conn && !guard);
    CHECK(cpool_get_stats(pool).closed_for[CPOOL_CLOSE_DETACHED] == 1);
    free(conn);
}

static void a_guard_takes_over_a_lease(cpool *pool) {
    cpool_lease lease;
    CHECK(cpool_acquire(pool, &lease, nullptr) == CPOOL_OK);
    cpool_guard guard(&lease);
    CHECK(guard && cpool_release(&lease) == CPOOL_INVALID && lent(pool) == 1);
}

static void reports_name_the_callers_line(cpool *pool) {
    static leak_watch watch;
    watch_leaks(pool, &watch);
    cpool_guard first = cpool_acquire_guard(pool, nullptr);
    CHECK(next_leak_is_at(&watch, __FILE__, __LINE__ - 1));
    cpool_guard second = cpool_acquire_guard_within(pool, PATIENCE_MS, nullptr);
    CHECK(next_leak_is_at(&watch, __FILE__, __LINE__ - 1));
}

static void only_release_unchanged_skips_the_reset() {
    static int resets;
    cpool_adapter adapter = tally_adapter();
    adapter.reset = [](void *, void *, cpool_call *) { return ++resets > 0; };
    cpool_policy policy = cpool_policy_default();
    policy.maximum_pool_size = 1;
    cpool *pool = cpool_create(&adapter, &policy, nullptr);
    CHECK(cpool_acquire_guard(pool, nullptr));
    CHECK(cpool_acquire_guard(pool, nullptr).release() == CPOOL_OK);
    CHECK(cpool_acquire_guard(pool, nullptr).release_unchanged() == CPOOL_OK);
    CHECK(cpool_acquire_guard(pool, nullptr).evict() == CPOOL_OK);
    CHECK(cpool_destroy(pool, PATIENCE_MS) == CPOOL_OK && resets == 2);
}

int main() {
    for (auto test : {an_exception_releases, a_failure_gives_an_empty_guard,
                      a_move_passes_the_loan_on, each_ending_empties_the_guard,
                      a_guard_takes_over_a_lease, reports_name_the_callers_line}) {
        cpool *pool = tally_pool(2);
        test(pool);
        CHECK(lent(pool) == 0 && cpool_destroy(pool, PATIENCE_MS) == CPOOL_OK);
    }
    only_release_unchanged_skips_the_reset();
}
