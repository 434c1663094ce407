#ifndef CPOOL__SYSCALL_H
#define CPOOL__SYSCALL_H
/* Raw system calls. They need no feature-test macro, are no cancellation points, and here leave
 * errno alone. */

#include <errno.h>
#include <sys/syscall.h>

extern long cpool__libc_syscall(long number, ...) __asm__("syscall");

/* Returns the result, or the negated error number. */
static long cpool__syscall(long number, long a, long b, long c, long d, long e, long f) {
    int saved = errno;
    long result = cpool__libc_syscall(number, a, b, c, d, e, f);
    if (result == -1)
        result = -errno;
    errno = saved;
    return result;
}

#endif
