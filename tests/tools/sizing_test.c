#include "cpool_policy.h"

#include <criterion/criterion.h>
#include <math.h>

TestSuite(sizing, .timeout = 60);

Test(sizing, known_answers) {
    cr_assert_eq(cpool_size_hardware_ceiling(4, 1), 9);
    cr_assert_eq(cpool_size_demand(200, 0.05), 10);
    cr_assert_eq(cpool_size_demand(50, 0.04), 2);
    cr_assert_eq(cpool_size_deadlock_minimum(4, 3), 9);
    cr_assert_eq(cpool_size_deadlock_minimum(100, 1), 1);
    cr_assert_not(cpool_size_fleet_fits(12, 20, CPOOL_DEFAULT_RESERVE, 100));
    cr_assert_eq(cpool_size_fleet_share(12, CPOOL_DEFAULT_RESERVE, 100), 8);
}

Test(sizing, demand_agrees_with_integer_arithmetic) {
    for (uint64_t rate = 1; rate <= 1000; rate++)
        for (uint64_t ms = 1; ms <= 1000; ms++)
            if (cpool_size_demand((double)rate, (double)ms / 1000) != (rate * ms + 999) / 1000)
                cr_assert_fail("%d a second at %d ms", (int)rate, (int)ms);
}

Test(sizing, the_share_is_the_largest_size_that_fits) {
    for (uint32_t instances = 1; instances <= 20; instances++)
        for (uint32_t limit = 0; limit <= 60; limit++) {
            uint32_t share = cpool_size_fleet_share(instances, 3, limit);
            cr_assert(!share || cpool_size_fleet_fits(instances, share, 3, limit));
            cr_assert_not(cpool_size_fleet_fits(instances, share + 1, 3, limit));
        }
}

Test(sizing, extremes_do_not_wrap) {
    cr_assert_eq(cpool_size_hardware_ceiling(UINT32_MAX, UINT32_MAX), UINT32_MAX * 3ULL);
    cr_assert_eq(cpool_size_demand(INFINITY, 1), UINT64_MAX);
    cr_assert_eq(cpool_size_demand(1e-200, 1e-200), 1);
    cr_assert_eq(cpool_size_demand(NAN, 1), 0);
    cr_assert_eq(cpool_size_demand(-1, -1), 0);
    cr_assert_eq(cpool_size_deadlock_minimum(5, 0), 1);
    cr_assert_eq(cpool_size_deadlock_minimum(UINT32_MAX, 3), UINT32_MAX * 2ULL + 1);
    cr_assert_not(cpool_size_fleet_fits(65536, 65536, 0, UINT32_MAX));
    cr_assert_eq(cpool_size_fleet_share(0, 3, 100), 0);
}
