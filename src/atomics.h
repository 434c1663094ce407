#ifndef CPOOL__ATOMICS_H
#define CPOOL__ATOMICS_H
/* Every atomic step on the pool's own state. Compiler builtins serve C and C++ alike, and
 * ThreadSanitizer understands them. A test replaces this section by defining its guard. */

#define CPOOL__LOAD(place, order) __atomic_load_n(place, __ATOMIC_##order)
#define CPOOL__STORE(place, value, order) __atomic_store_n(place, value, __ATOMIC_##order)
#define CPOOL__EXCHANGE(place, value, order) __atomic_exchange_n(place, value, __ATOMIC_##order)
#define CPOOL__ADD(place, value, order) __atomic_fetch_add(place, value, __ATOMIC_##order)
#define CPOOL__OR(place, value, order) __atomic_fetch_or(place, value, __ATOMIC_##order)
#define CPOOL__AND(place, value, order) __atomic_fetch_and(place, value, __ATOMIC_##order)
/* Sequentially consistent, whether it succeeds or not. */
#define CPOOL__CAS(place, expected, value)                                                         \
    __atomic_compare_exchange_n(place, expected, value, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)

#endif
