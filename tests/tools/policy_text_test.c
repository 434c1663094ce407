#define _GNU_SOURCE
#include "cpool_policy.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <locale.h>
#include <math.h>

#define EACH(item, ...)                                                                            \
    const char *const item##s[] = {__VA_ARGS__, NULL};                                             \
    for (const char *const *item = item##s; *item; item++)

static cpool_policy policy;
static cpool_error error;

static void start_from_defaults(void) {
    policy = cpool_policy_default();
}

TestSuite(policy_text, .init = start_from_defaults, .timeout = 60);

static void set(const char *name, const char *value) {
    cr_assert_eq(cpool_policy_set(&policy, name, value, &error), CPOOL_OK, "%s", error.message);
}

static void expect_printed_alike(const cpool_policy *expected) {
    char texts[2][1024];
    cpool_policy_print(&policy, texts[0], sizeof texts[0]);
    cpool_policy_print(expected, texts[1], sizeof texts[1]);
    cr_assert_str_eq(texts[0], texts[1]);
}

static void expect_refused(const char *name, const char *value, const char *words) {
    cpool_policy before = policy;
    cr_assert_eq(cpool_policy_set(&policy, name, value, &error), CPOOL_INVALID, "%s = %s", name,
                 value);
    cr_assert(strstr(error.message, words), "%s = %s gave: %s", name, value, error.message);
    expect_printed_alike(&before);
}

Test(policy_text, every_spelling_names_the_same_field) {
    EACH(name, "maximum_pool_size", "maximumPoolSize", "MAXIMUM_POOL_SIZE", "maximum-pool-size",
         "spring.datasource.hikari.maximum-pool-size", "SPRING_DATASOURCE_HIKARI_MAXIMUMPOOLSIZE",
         "cpool.maximum_pool_size", " hikari.maximumPoolSize ") {
        policy.maximum_pool_size = 1;
        set(*name, "25");
        cr_assert_eq(policy.maximum_pool_size, 25, "%s", *name);
    }
}

Test(policy_text, hikaricp_names_reach_their_fields) {
    set("minimumIdle", "2");
    set("connectionTimeout", "3");
    set("maxLifetime", "4");
    set("keepaliveTime", "5");
    set("idleTimeout", "6");
    set("validationTimeout", "7");
    set("leakDetectionThreshold", "8");
    set("com.zaxxer.hikari.aliveBypassWindowMs", "9");
    set("com.zaxxer.hikari.housekeeping.periodMs", "11");
    set("poolName", " orders east\r\n");
    cpool_policy expected = cpool_policy_default();
    expected.minimum_idle = 2;
    expected.connection_timeout_ms = 3;
    expected.max_lifetime_ms = 4;
    expected.keepalive_time_ms = 5;
    expected.idle_timeout_ms = 6;
    expected.validation_timeout_ms = 7;
    expected.leak_detection_threshold_ms = 8;
    expected.alive_bypass_window_ms = 9;
    expected.housekeeping_interval_ms = 11;
    snprintf(expected.name, sizeof expected.name, "orders east");
    expect_printed_alike(&expected);
}

Test(policy_text, durations_take_units_and_default_to_milliseconds) {
    static const struct {
        const char *text;
        int64_t ms;
    } cases[] = {{"500ms", 500},
                 {"3s", 3000},
                 {"30m", 1800000},
                 {"2h", 7200000},
                 {"1d", 86400000},
                 {"30000", 30000},
                 {"0", 0},
                 {"010", 10},
                 {"1.5s", 1500},
                 {".25 Seconds", 250},
                 {"0.001s", 1},
                 {"1.50000000000000000000s", 1500},
                 {"1h30m", 5400000},
                 {"1m 30s 5ms", 90005},
                 {"2000us", 2},
                 {"\t+5 MIN\r", 300000},
                 {"Forever", CPOOL_FOREVER},
                 {"9223372036854775806", INT64_MAX - 1}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        set("idle_timeout", cases[i].text);
        cr_assert_eq(policy.idle_timeout_ms, cases[i].ms, "%s", cases[i].text);
    }
}

Test(policy_text, ambiguous_values_are_refused) {
    EACH(value, "1.5", "30.000", "30,000", "1,5s") {
        expect_refused("idle_timeout", *value, "ambiguous");
    }
}

Test(policy_text, bad_values_are_refused_by_name) {
    EACH(duration, "", " ", "s", "3x", "3 s s", "1m30", "30s1m", "1e3", "0x10", "1.s", "-1",
         "0.5ms", "1.0000000001s", "forever 1", "9223372036854775808", "106751991168d", "3 000") {
        expect_refused("idleTimeout", *duration, "idle_timeout_ms");
    }
    EACH(count, "0", "65537", "-3", "2.0", "1,000", "5s", "ten", "forever", "4294967306",
         "99999999999999999999") {
        expect_refused("maximumPoolSize", *count, "maximum_pool_size");
    }
    EACH(share, "1", "100%", "-0.1", "0,1", "nan", "0.99999999999999999999", "%", "0.1s") {
        expect_refused("maxLifetimeJitter", *share, "max_lifetime_jitter");
    }
    expect_refused("connectionTimeout", "0", "write forever");
    expect_refused("name", "two\nlines", "control character");
    expect_refused("name", "0123456789012345678901234567890123456789012345678901234567890123",
                   "longer than 63");
    cr_assert_eq(cpool_policy_set(&policy, NULL, "1", NULL), CPOOL_INVALID);
}

Test(policy_text, an_unknown_name_suggests_the_nearest_and_hides_the_value) {
    expect_refused("maximumPoolSiez", "1", "nearest is maximum_pool_size");
    expect_refused("max_pool_size", "1", "nearest is maximum_pool_size");
    expect_refused("spring.datasource.hikari.min-idle", "1", "nearest is minimum_idle");
    expect_refused("connect_timeout", "1", "nearest is connection_timeout_ms");
    expect_refused("maximum_pool_size_ms", "1", "nearest is maximum_pool_size");
    expect_refused("", "1", "unknown setting");
    expect_refused("password", "marker-secret", "\"password\"");
    cr_assert_null(strstr(error.message, "marker-secret"));
}

Test(policy_text, durations_parse_below_a_millisecond) {
    int64_t ns = -1;
    cr_assert_eq(cpool_duration_parse("--latency", "0.25ms", &ns, NULL), CPOOL_OK);
    cr_assert_eq(ns, 250000);
    cr_assert_eq(cpool_duration_parse("--latency", "1500us", &ns, NULL), CPOOL_OK);
    cr_assert_eq(ns, 1500000);
    cr_assert_eq(cpool_duration_parse("--latency", "200000d", &ns, NULL), CPOOL_OK);
    cr_assert_eq(ns, CPOOL_FOREVER);
    cr_assert_eq(cpool_duration_parse("--latency", "0.05", &ns, &error), CPOOL_INVALID);
    cr_assert(strstr(error.message, "--latency"));
}

static void expect_round_trip(cpool_policy original) {
    char text[1024], *rest;
    cr_assert_lt(cpool_policy_print(&original, text, sizeof text), sizeof text);
    memset(&policy, 0, sizeof policy);
    for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
        char *value = strchr(line, '=');
        *value++ = 0;
        set(line, value);
    }
    expect_printed_alike(&original);
    cr_assert(policy.max_lifetime_jitter == original.max_lifetime_jitter, "%.17g",
              original.max_lifetime_jitter);
}

Test(policy_text, what_is_printed_reads_back) {
    cpool_policy original = cpool_policy_default();
    srand48(7);
    for (int round = 0; round < 50; round++) {
        original.max_lifetime_jitter = drand48() / (round + 1);
        original.idle_timeout_ms = lrand48() << (round % 32);
        original.maximum_uses = (uint32_t)lrand48();
        expect_round_trip(original);
    }
}

Test(policy_text, the_longest_policy_fits_the_documented_buffer) {
    for (const cpool_field *field = cpool_policy_fields(); field->name; field++) {
        char most[32];
        snprintf(most, sizeof most, "%lld", (long long)field->most - 1);
        set(field->name, most);
    }
    policy.max_lifetime_jitter = 1e-10 / 3;
    memset(policy.name, 'n', sizeof policy.name - 1);
    expect_round_trip(policy);
}

Test(policy_text, printing_behaves_as_snprintf) {
    char whole[1024], part[8];
    policy.max_lifetime_jitter = NAN;
    policy.idle_timeout_ms = CPOOL_FOREVER;
    size_t length = cpool_policy_print(&policy, whole, sizeof whole);
    cr_assert_eq(length, strlen(whole));
    cr_assert_eq(cpool_policy_print(&policy, NULL, 0), length);
    cr_assert_eq(cpool_policy_print(&policy, part, sizeof part), length);
    cr_assert_str_eq(part, "name = ");
    cr_assert(strstr(whole, "\nmax_lifetime_jitter = invalid\n"));
    cr_assert(strstr(whole, "\nidle_timeout_ms = forever\n"));
}

/* Turkish has a decimal comma, and its lower case of I is not i. */
Test(policy_text, the_locale_changes_nothing) {
    cr_assert(setlocale(LC_ALL, "tr_TR.ISO-8859-9"), "run this through make, which sets LOCPATH");
    errno = 0;
    set("MAX_LIFETIME_JITTER", "0.25");
    set("IDLE_TIMEOUT", "1.5MIN");
    cr_assert_eq(errno, 0);
    cr_assert(policy.max_lifetime_jitter == 0.25);
    cr_assert_eq(policy.idle_timeout_ms, 90000);
    set("max_lifetime_jitter", "12.5%");
    char text[1024];
    cpool_policy_print(&policy, text, sizeof text);
    cr_assert(strstr(text, "\nmax_lifetime_jitter = 0.125\n"), "%s", text);
}

Test(policy_text, the_environment_sets_what_has_the_prefix) {
    setenv("ORDERS_MAXIMUM_POOL_SIZE", "20", 1);
    setenv("ORDERS_CONNECTION_TIMEOUT", "2s", 1);
    setenv("ORDERS_CONNECTION_TIMEOUT_MS", "2000", 1);
    setenv("ORDERS2_MINIMUM_IDLE", "5", 1);
    setenv("ORDERS", "1", 1);
    cpool_policy expected = cpool_policy_default();
    expected.maximum_pool_size = 20;
    expected.connection_timeout_ms = 2000;
    expected.maximum_uses = 9;
    EACH(stem, "ORDERS", "ORDERS_") {
        policy = cpool_policy_default();
        policy.maximum_uses = 9;
        cr_assert_eq(cpool_policy_from_environment(&policy, *stem, &error), CPOOL_OK);
        expect_printed_alike(&expected);
    }
    cr_assert_eq(cpool_policy_from_environment(&policy, "", NULL), CPOOL_INVALID);
}

Test(policy_text, a_bad_environment_names_the_variable_and_changes_nothing) {
    static const char *const cases[][3] = {
        {"ORDERS_MINIMUM_IDEL", "1", "ORDERS_MINIMUM_IDEL: unknown setting"},
        {"ORDERS_MINIMUM_IDLE", "", "ORDERS_MINIMUM_IDLE: minimum_idle has no value"},
        {"ORDERS_IDLE_TIMEOUT_MS", "5", "give idle_timeout_ms different values"}};
    setenv("ORDERS_IDLE_TIMEOUT", "5s", 1);
    cpool_policy defaults = cpool_policy_default();
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        setenv(cases[i][0], cases[i][1], 1);
        cr_assert_eq(cpool_policy_from_environment(&policy, "ORDERS", &error), CPOOL_INVALID);
        cr_assert(strstr(error.message, cases[i][2]), "%s", error.message);
        expect_printed_alike(&defaults);
        unsetenv(cases[i][0]);
    }
}
