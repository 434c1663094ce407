/* One run: create a pool, play the preludes in order, let the actors race, audit, destroy. */
#include "choices.h"
#include "scenarios.h"
#include "subject.h"

static const struct plan *plan;
static struct actor actors[ACTORS];
static unsigned staged, started, finished;

static void advance(unsigned *count) {
    ++*count;
    publish(count);
    wake(count);
}

static void await_count(unsigned *count, unsigned goal) {
    while (*count < goal)
        block(count, NEVER);
    observe(count);
}

static void *act(void *argument) {
    struct actor *actor = argument;
    const struct script *script = actor->script;
    thread_set_name("actor");
    unsigned next = 0;
    while (next < script->prelude)
        perform(actor, script->actions[next++]);
    advance(&staged);
    await_count(&started, 1);
    actor->racing = true;
    while (next < script->length)
        perform(actor, script->actions[next++]);
    if (!plan->destroys)
        wind_up(actor);
    advance(&finished);
    wind_up(actor);
    return NULL;
}

/* An observer may call the pool, so this one does. */
static void observe_event(void *ctx, const cpool_event *event) {
    (void)ctx;
    TRACE("event: %s", event->message);
    REQUIRE(!world.freed, "an event after free_ctx");
    world.events[event->kind]++;
    world.troubled |= event->kind == CPOOL_EVENT_OPEN_FAILED;
    if (world.pool)
        cpool_get_policy(world.pool);
}

static void create_pool(void) {
    cpool_adapter adapter = server_adapter(plan->adapter);
    cpool_error error;
    while (!(world.pool = cpool_create(&adapter, &world.policy, &error))) {
        check_failure(&(struct attempt){0}, error.status, &error);
        outage = false;
    }
    if (plan->near_wrap)
        start_near_wrap(world.pool);
}

static bool is_server_busy(void) {
    for (unsigned index = 0; index < world.connection_count; index++)
        if (world.connections[index].in_call)
            return true;
    return false;
}

/* Whatever happened, no connection or place is lost, and the pool's books agree with the world's.
 */
static void audit(void) {
    TRACE("== audit");
    open_choices = 0;
    outage = false;
    world.failing_opens = world.hanging_calls = 0;
    world.latency = 0;
    if (!world.shutdowns.begun)
        borrow_all(&(struct actor){0});
    for (settle(); is_server_busy(); settle())
        block(NULL, now + 10 * MS);
    cpool_stats stats = cpool_get_stats(world.pool);
    check_final_stats(&stats);
}

static void destroy_pool(void) {
    TRACE("== destroy");
    world.shutdowns.begun++;
    for (int64_t start = idle_time; cpool_destroy(world.pool, 1000) != CPOOL_OK;
         start = idle_time) {
        REQUIRE(outage || idle_time - start < 900 * MS, "the pool cannot be destroyed");
        outage = false;
    }
    check_destroyed();
}

static void join_actors(void) {
    for (unsigned index = 0; index < plan->actor_count; index++)
        thread_join(actors[index].thread);
}

static void begin_world(void) {
    memset(&world, 0, offsetof(struct world, connections));
    world.adapter = plan->adapter;
    world.latency = plan->latency;
    biased = plan->biased;
    world.may_share = !plan->destroys;
    world.may_freeze = plan->choices & ONLY(FREEZE);
    world.policy = plan->policy;
    world.policy.observer = observe_event;
    world.top_ceiling = plan->policy.maximum_pool_size;
}

void run_plan(const struct plan *to_run) {
    plan = to_run;
    staged = started = finished = 0;
    memory_begin();
    threads_begin(check_idleness);
    kernel_begin();
    actors_begin();
    begin_world();

    open_choices = plan->choices & ONLY(SHORTAGE);
    create_pool();
    for (unsigned index = 0; index < plan->actor_count; index++) {
        actors[index] = (struct actor){.script = &plan->scripts[index]};
        actors[index].thread = thread_start(act, &actors[index]);
        await_count(&staged, index + 1);
        settle();
    }
    open_choices = plan->choices;
    advance(&started);
    await_count(&finished, plan->actor_count - world.may_freeze);
    open_choices &= ~ONLY(FREEZE);
    thaw();
    if (plan->destroys) {
        destroy_pool();
        open_choices = 0;
        join_actors();
    } else {
        join_actors();
        audit();
        destroy_pool();
    }

    kernel_end();
    threads_end();
    memory_end();
}
