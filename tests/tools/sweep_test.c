#include "tools/latency.h"
#include "tools/sweep_report.h"

#include <criterion/criterion.h>

TestSuite(sweep, .timeout = 60);

Test(sweep, percentiles_are_within_one_percent_at_every_scale) {
    static latencies all;
    for (uint64_t unit = 1; unit < UINT64_MAX / 7000; unit *= 7) {
        memset(&all, 0, sizeof all);
        cr_assert(latencies_percentile_ms(&all, 0.5) == 0);
        for (uint64_t i = 1; i <= 1000; i++)
            latencies_add(&all, i * unit);
        for (int rank = 125; rank <= 1000; rank += 125) {
            double exact = rank * (double)unit / 1e6;
            cr_assert_float_eq(latencies_percentile_ms(&all, rank / 1000.0), exact, exact / 100);
        }
    }
}

/* The sizes are 2, 4, 8 and so on. A negative rate is a partial result; 0 ends the list. */
static void expect_knee(const double rates[8], uint32_t clients, uint32_t knee, const char *words) {
    json_t *results = json_array(), *notes = json_array();
    for (int size = 2; size <= 256 && *rates != 0; rates++, size *= 2)
        json_array_append_new(results,
                              json_pack("{si sf sb}", "size", size, "throughput",
                                        *rates < 0 ? -*rates : *rates, "partial", *rates < 0));
    cr_assert_eq(sweep_find_knee(results, clients, notes), knee);
    char *text = json_dumps(notes, 0);
    cr_assert(strstr(text, words), "%s", text);
    free(text);
    json_decref(results);
    json_decref(notes);
}

Test(sweep, the_knee_is_the_smallest_size_near_the_best) {
    expect_knee((double[8]){500, 940, 960, 1000, 800, 0}, 64, 8, "Size 32 is 20% slower");
    expect_knee((double[8]){1000, 990, 0}, 64, 2, "smallest size tried");
    expect_knee((double[8]){500, 1000, 0}, 4, 4, "--clients");
}

Test(sweep, there_is_no_knee_without_evidence) {
    expect_knee((double[8]){250, 500, 1000, 0}, 64, 0, "still rising at size 8");
    expect_knee((double[8]){250, 500, -400, 0}, 64, 0, "still rising at size 4");
    expect_knee((double[8]){250, -500, 0}, 64, 0, "two finished sizes");
}
