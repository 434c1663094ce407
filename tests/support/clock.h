#ifndef TESTS_CLOCK_H
#define TESTS_CLOCK_H
/* The tests' clock. It is the real one until clock_simulate, after which time moves only while the
 * driving thread waits here and every other thread of the process sleeps: it then jumps to the
 * nearest deadline. So half an hour passes in microseconds, and a busy machine changes no result.
 * seam.h puts the pool on this clock. */

#include <stdbool.h>
#include <stdint.h>
#include <time.h>

#define MILLISECOND INT64_C(1000000)

/* The calling thread becomes the driver, in a child of its fork too. Call it before any pool
 * exists. */
void clock_simulate(void);
bool clock_is_simulated(void);

int64_t clock_now(void);
/* Simulated time, lagging by up to one step as the kernel's coarse clock does. */
int clock_read_coarse(int clock, struct timespec *time);
/* The deadline that lies this far ahead. */
int64_t clock_after(int64_t milliseconds);

/* A futex. The wait returns false if it reached `deadline`; INT64_MAX never comes. */
bool clock_wait(const void *word, uint32_t expected, int64_t deadline);
void clock_wake(const void *word, int count);
/* Whether the descriptor was readable by `deadline`. */
bool clock_await_input(int descriptor, int64_t deadline);
void clock_sleep_until(int64_t deadline);
void clock_sleep(int64_t milliseconds);

/* Returns once every other thread has done all that it can without time passing. One thread at
 * a time may call it: two would each take the other for asleep. */
void clock_settle(void);
/* Simulated time passes with no thread running, as when the process is stopped and continued. */
void clock_jump(int64_t milliseconds);
/* Runs `interrupt` on this thread just before its `nth` next reading of the simulated clock, from
 * 1; with 0, never. A test can so stop a call of the pool's half way. */
void clock_interrupt_reading(int nth, void (*interrupt)(void));
/* How many simulated waits have ended on threads other than the driver. */
uint64_t clock_wakeups(void);

#endif
