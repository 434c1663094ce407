/* Turning a written scenario, or a seed, into a plan. */
#include "choices.h"
#include "scenarios.h"

#include <stdlib.h>

#define PICK(...)                                                                                  \
    ((const int64_t[]){__VA_ARGS__})[random_below(sizeof((const int64_t[]){__VA_ARGS__}) / 8)]

static cpool_policy base_policy(void) {
    cpool_policy policy = cpool_policy_default();
    policy.maximum_pool_size = 1;
    policy.keepalive_time_ms = 0;
    policy.open_timeout_ms = policy.validation_timeout_ms = 20;
    return policy;
}

static const struct verb *verb_named(const char *name) {
    const struct verb *verb = verbs;
    while (strcmp(verb->name, name) != 0)
        REQUIRE((++verb)->name, "there is no verb \"%s\"", name);
    return verb;
}

static void parse_script(struct script *script, const char *text) {
    char word[32];
    for (int used; sscanf(text, "%31s%n", word, &used) == 1; text += used) {
        if (!strcmp(word, "|")) {
            script->prelude = script->length;
            continue;
        }
        char *argument = word;
        const struct verb *verb = verb_named(strsep(&argument, ":"));
        REQUIRE(script->length < SCRIPT_LENGTH, "a script is too long");
        script->actions[script->length++] =
            (struct action){verb, argument ? strtoll(argument, NULL, 10) : CPOOL_FOREVER};
    }
}

static void parse_settings(cpool_policy *policy, const char *text) {
    char name[64], value[16];
    cpool_error error;
    for (int used; sscanf(text, " %63[^=]=%15s%n", name, value, &used) == 2; text += used)
        REQUIRE(cpool_policy_set(policy, name, value, &error) == CPOOL_OK, "%s", error.message);
}

void plan_scenario(struct plan *plan, const struct scenario *scenario) {
    *plan = (struct plan){.policy = base_policy(),
                          .adapter = scenario->adapter,
                          .latency = scenario->latency_us * US,
                          .choices = scenario->choices ? scenario->choices : RACES,
                          .destroys = scenario->destroys};
    parse_settings(&plan->policy, scenario->settings);
    for (; plan->actor_count < ACTORS && scenario->scripts[plan->actor_count]; plan->actor_count++)
        parse_script(&plan->scripts[plan->actor_count], scenario->scripts[plan->actor_count]);
}

static struct action random_action(bool exclusive) {
    static unsigned total;
    if (!total)
        for (const struct verb *verb = verbs; verb->name; verb++)
            total += verb->weight;
    const struct verb *verb;
    do {
        verb = verbs;
        for (unsigned draw = random_below(total); draw >= verb->weight; verb++)
            draw -= verb->weight;
    } while (verb->exclusive && !exclusive);
    return (struct action){verb, verb->arguments[random_below(4)]};
}

static void randomize_policy(cpool_policy *policy) {
    policy->maximum_pool_size = (uint32_t)PICK(1, 1, 2, 2, 3);
    policy->minimum_idle = (uint32_t)PICK(0, 0, 0, 1, policy->maximum_pool_size);
    policy->maximum_opening = (uint32_t)PICK(1, 4);
    policy->maximum_pending = (uint32_t)PICK(0, 0, 0, 0, 1, 2);
    policy->maximum_uses = (uint32_t)PICK(0, 0, 0, 0, 0, 3, 12);
    policy->alive_bypass_window_ms = PICK(500, 500, 70, 2, 0, CPOOL_FOREVER);
    policy->max_lifetime_ms = PICK(0, 0, 1000, 70);
    policy->idle_timeout_ms = PICK(0, 0, 0, 40);
    policy->keepalive_time_ms = PICK(0, 0, 0, 30);
    policy->leak_detection_threshold_ms = PICK(0, 0, 0, 0, 30, 70);
    policy->housekeeping_interval_ms = PICK(10, 30000);
}

void plan_at_random(struct plan *plan) {
    plan->policy = base_policy();
    randomize_policy(&plan->policy);
    plan->adapter = (enum adapter_kind)PICK(PLAIN, PLAIN, RESETTING, HOOKED, HOOKED);
    plan->latency = PICK(0, 0, 100, 1500) * US;
    plan->choices = RACES | ONLY(SHORTAGE);
    plan->biased = random_below(2);
    plan->destroys = random_below(2);
    plan->actor_count = (unsigned)PICK(2, 3, 3, 4);
    for (unsigned actor = 0; actor < plan->actor_count; actor++) {
        struct script *script = &plan->scripts[actor];
        script->length = script->prelude = !random_below(plan->adapter == PLAIN ? 2 : 8);
        script->actions[0] = (struct action){verb_named("prime"), 0};
        for (unsigned left = 2 + random_below(7); left; left--)
            script->actions[script->length++] = random_action(actor == 0);
    }
}
