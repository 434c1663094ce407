#ifndef CPOOL__GUARD_H
#define CPOOL__GUARD_H
#include "api.h"

/* ---- Loans that end with their scope ---------------------------------------------------------
 * In C:
 *
 *     CPOOL_SCOPED_LEASE(lease);
 *     if (cpool_acquire(pool, &lease, &error))
 *         return -1;
 *
 * This declares an empty cpool_lease and calls cpool_release on it when its block is left, by
 * return, break, continue or goto. Ending the loan sooner is fine. To pass the loan on, copy the
 * lease and zero this one. Never jump past the declaration. A longjmp skips the release; so do
 * pthread_exit and cancellation, unless the file is compiled with -fexceptions. */
#define CPOOL_SCOPED_LEASE(name)                                                                   \
    __attribute__((cleanup(cpool__leave_scope))) cpool_lease name = {NULL, NULL, 0}

#ifdef __cplusplus
/* In C++:
 *
 *     cpool_guard guard = cpool_acquire_guard(pool, &error);
 *     if (!guard)
 *         return error.status;
 *     PQclear(PQexec(guard.conn<PGconn>(), "SELECT 1"));
 *
 * These two block as cpool_acquire and cpool_acquire_within do, and give an empty guard on failure.
 * They are macros so that reports can name the caller's file and line. */
#define cpool_acquire_guard(/* pool, error */...) cpool__guard(CPOOL__SITE, __VA_ARGS__)
#define cpool_acquire_guard_within(/* pool, timeout_ms, error */...)                               \
    cpool__guard_within(CPOOL__SITE, __VA_ARGS__)

extern "C++" {
/* Owns at most one loan, and releases it when destroyed or assigned to. It can be moved, to another
 * thread too, but not copied. Nothing here throws. */
class cpool_guard {
  public:
    cpool_guard() noexcept : lease_() {}
    /* Takes over a loan, such as that of an event loop's request, and zeroes `lease`. */
    explicit cpool_guard(cpool_lease *lease) noexcept : lease_(*lease) {
        *lease = cpool_lease();
    }
    cpool_guard(cpool_guard &&other) noexcept : cpool_guard(&other.lease_) {}
    cpool_guard &operator=(cpool_guard &&other) noexcept {
        if (this != &other) {
            release();
            lease_ = other.lease_;
            other.lease_ = cpool_lease();
        }
        return *this;
    }
    cpool_guard(const cpool_guard &) = delete;
    cpool_guard &operator=(const cpool_guard &) = delete;
    ~cpool_guard() {
        release();
    }

    /* Whether it owns a loan. */
    explicit operator bool() const noexcept {
        return lease_.conn != nullptr;
    }
    /* The connection, or null. */
    template <typename Conn = void> Conn *conn() const &noexcept {
        return static_cast<Conn *>(lease_.conn);
    }
    /* A temporary guard would release the connection before the caller had used it. */
    template <typename Conn = void> Conn *conn() const && = delete;

    /* As cpool_release and its fellows. Each leaves the guard empty. */
    inline cpool_status release() noexcept;
    inline cpool_status release_unchanged() noexcept;
    cpool_status evict() noexcept {
        return cpool_evict(&lease_);
    }
    void *detach() noexcept {
        return cpool_detach(&lease_);
    }

  private:
    cpool_lease lease_;
};
}
#endif

#include "hit.h"

/* The scope guards' other halves stand after the hit, so that they inline it. */

CPOOL__INLINE void cpool__leave_scope(cpool_lease *lease) {
    cpool_release(lease);
}

#ifdef __cplusplus
extern "C++" {
inline cpool_status cpool_guard::release() noexcept {
    return cpool_release(&lease_);
}

inline cpool_status cpool_guard::release_unchanged() noexcept {
    return cpool_release_unchanged(&lease_);
}

CPOOL__INLINE cpool_guard cpool__guard(const char *site, cpool *pool, cpool_error *error) {
    cpool_lease lease;
    cpool__acquire(site, pool, &lease, error);
    return cpool_guard(&lease);
}

CPOOL__INLINE cpool_guard cpool__guard_within(const char *site, cpool *pool, int64_t timeout_ms,
                                              cpool_error *error) {
    cpool_lease lease;
    cpool__acquire_within(site, pool, timeout_ms, &lease, error);
    return cpool_guard(&lease);
}
}
#endif

#endif
