#include "bench/race.h"

#include "bench/tuning.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A case is judged in full up to so many operations; of a larger one, this many pieces are. */
#define JUDGED_IN_FULL 2e6
enum { SAMPLES = 400, FEWEST_SAMPLES = 2 };
/* Where pieces are large, as batchnorm's channels are, fewer are judged: about so many elements. */
#define SAMPLED_ELEMENTS 1e6
/* So too where an element is a long sum, as a weight gradient's is: about so many operations. */
#define SAMPLED_OPERATIONS 2e7

/* No CPU or GPU does more operations in the time that it moves one byte of main memory. */
#define ALWAYS_COMPUTE_BOUND 1000
/* A case of so many bytes has little in the caches that a copy between its rounds could evict. */
#define UNCACHED_BYTES 0x1p26

typedef struct contender {
    workload *work;
    plugin *peer; /* null for libops */
    ops_backend_plan plan;
    bool prepared;
    timer timer;
    double seconds[MAX_ROUNDS];
} contender;

/* The machine's limits in each round; 0 where one does not apply. */
typedef struct limits {
    double flops[MAX_ROUNDS], bandwidth[MAX_ROUNDS];
} limits;

bool arena_open(arena *a, const options *o) {
    ops_context_options host = ops_context_defaults();
    host.threads = o->context.threads, host.tune = OPS_TUNE_OFF;
    *a = (arena){.options = o};
    if (!succeeded(NULL, ops_context_create(&o->context, &a->context)) || !timer_open(a->context) ||
        !succeeded(NULL, ops_context_create(&host, &a->host)) ||
        !succeeded(a->context, ops_set_solver(a->context, o->solver)))
        return false;
    for (int i = 0; i < o->peer_count; i++)
        if (!plugin_open(&a->peers[a->peer_count++], o->peers[i], a->context))
            return false;
    for (int i = 0; i < o->peer_count; i++)
        if (a->peers[i].backend.companion && !*a->peers[i].argument &&
            !plugin_open_companion(&a->peers[a->peer_count++], &a->peers[i], a->context))
            return false;
    return tuning_open(a);
}

void arena_close(arena *a) {
    tuning_close(a);
    copier_close(&a->copier);
    for (int i = 0; i < a->peer_count; i++)
        plugin_close(&a->peers[i]);
    ops_context_destroy(a->host);
    ops_context_destroy(a->context);
}

static int by_value(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

double median(const double *values, int count) {
    double sorted[MAX_ROUNDS];
    qsort(memcpy(sorted, values, (size_t)count * sizeof *values), (size_t)count, sizeof *values,
          by_value);
    return (sorted[count / 2] + sorted[(count - 1) / 2]) / 2;
}

/* Peers get the same tensors, without libops' packed weights. */
static const void *args_for(const contender *c) {
    ops_case_set_packed(c->work->live.call, c->peer ? NULL : c->work->packed);
    return ops_case_args(c->work->live.call);
}

static bool peer_succeeded(const contender *c, ops_status status) {
    return status == OPS_OK || FAILED("%s", c->peer->session.message);
}

static bool call_once(void *state) {
    contender *c = state;
    if (c->peer)
        return peer_succeeded(c, c->peer->backend.run(&c->peer->session, args_for(c), &c->plan));
    return succeeded(c->work->context, ops_run(c->work->context, args_for(c)));
}

static outcome prepare(contender *c, ops_choice *choice) {
    workload *w = c->work;
    c->plan = (ops_backend_plan){.size = sizeof c->plan,
                                 .constant_weights = ops_case_wants_packing(w->live.call)};
    if (c->peer) {
        ops_status status = c->peer->backend.prepare(&c->peer->session, args_for(c), &c->plan);
        c->prepared = peer_succeeded(c, status);
        return c->prepared                 ? OUTCOME_TIMED
               : status == OPS_UNSUPPORTED ? OUTCOME_DECLINED
                                           : OUTCOME_WRONG;
    }
    if (!workload_pack(w) || !succeeded(w->context, ops_query(w->context, args_for(c), choice)))
        return OUTCOME_DECLINED;
    c->plan.numerics = choice->numerics;
    memcpy(c->plan.algorithm, choice->configuration, sizeof c->plan.algorithm);
    return OUTCOME_TIMED;
}

static double operations_per_output(const ops_case *c) {
    double outputs = 0;
    EACH_OPERAND (i, operand, c)
        if (operand->role != OPS_ROLE_INPUT)
            outputs += (double)ops_tensor_elements(operand->tensor);
    return ops_case_flops(c) / fmax(outputs, 1);
}

static bool judge_affordably(workload *w, ops_judge_options judging, ops_verdict *verdict) {
    if (ops_case_flops(w->live.call) + ops_case_bytes(w->live.call) <= JUDGED_IN_FULL)
        return workload_judge(w, &judging, verdict);
    judging.samples = FEWEST_SAMPLES;
    if (!workload_judge(w, &judging, verdict))
        return false;
    double most = fmin(SAMPLES, SAMPLED_OPERATIONS / fmax(operations_per_output(w->live.call), 1));
    judging.samples =
        (int64_t)fmin(most, SAMPLED_ELEMENTS * FEWEST_SAMPLES / fmax((double)verdict->checked, 1));
    return !verdict->passed || judging.samples <= FEWEST_SAMPLES ||
           workload_judge(w, &judging, verdict);
}

static bool verify(const arena *a, contender *c, double *error) {
    workload *w = c->work;
    ops_judge_options judging = ops_judge_defaults();
    judging.numerics = c->plan.numerics, judging.context = a->host;
    if (!workload_reset(w) || !call_once(c))
        return false;
    if (c->peer && c->peer->backend.fetch &&
        !peer_succeeded(c, c->peer->backend.fetch(&c->peer->session, args_for(c), &c->plan)))
        return false;
    ops_verdict verdict;
    if (!judge_affordably(w, judging, &verdict))
        return false;
    *error = verdict.relative_error;
    if (!verdict.passed)
        explain_verdict(&verdict);
    return verdict.passed;
}

static void conclude(const contender *c, contender_result *r, outcome o) {
    r->outcome = o;
    snprintf(r->note, sizeof r->note, "%.500s", o == OUTCOME_TIMED ? c->plan.algorithm : failure());
}

static void enter(arena *a, workload *w, int index, contender *c, case_result *result) {
    contender_result *r = &result->contenders[index];
    bool is_peer = index > 0 && w->context == a->context;
    ops_choice untuned_choice = ops_choice_defaults();
    *c = (contender){.work = w, .peer = is_peer ? &a->peers[index - 1] : NULL};
    c->timer = (timer){
        .context = w->context, .cold = a->options->cold, .call = call_once, .state = c, .work = w};
    r->name = index ? a->peers[index - 1].name : "ops";
    r->is_companion = index > a->options->peer_count;
    outcome o = prepare(c, index ? &untuned_choice : &result->choice);
    if (o == OUTCOME_TIMED && !(verify(a, c, &r->error) && timer_calibrate(&c->timer)))
        o = OUTCOME_WRONG;
    conclude(c, r, o);
}

/* A contender inherits the caches of the one before it, so that must not always be the same one. */
static void shuffle(int *order, int count, uint64_t seed) {
    for (int i = 0; i < count; i++) {
        int other = (int)(next_random(&seed) % (uint64_t)(i + 1));
        order[i] = order[other];
        order[other] = i;
    }
}

/* The limits are measured in every round, as one more contender would be. */
static bool measure_limits(arena *a, const ops_case *call, int round, limits *to) {
    const double flops = ops_case_flops(call), bytes = ops_case_bytes(call);
    ops_dtype dtype = ops_case_operand(call, 0)->tensor->dtype;
    ops_math math = ((const ops_args *)ops_case_args(call))->math;
    if (flops == 0 || ops_measure_peak(a->context, dtype, math, &to->flops[round]))
        to->flops[round] = 0;
    to->bandwidth[round] = 0;
    if (flops > ALWAYS_COMPUTE_BOUND * bytes)
        return true;
    if ((bytes >= UNCACHED_BYTES || a->copier.bandwidth == 0) &&
        !copier_measure(&a->copier, a->context))
        return false;
    to->bandwidth[round] = a->copier.bandwidth;
    return true;
}

/* Gives the number of rounds, or 0 after a failure. */
static int run_rounds(arena *a, gbench_state *state, contender *all, case_result *result,
                      limits *machine) {
    bool fine = true;
    int round = 0;
    for (; gbench_next(state); round++) {
        int order[MAX_CONTENDERS] = {0};
        shuffle(order, result->contender_count, (uint64_t)round);
        for (int turn = 0; turn < result->contender_count; turn++) {
            int i = order[turn];
            if (result->contenders[i].outcome == OUTCOME_TIMED &&
                !timer_turn(&all[i].timer, &all[i].seconds[round]))
                conclude(&all[i], &result->contenders[i], OUTCOME_WRONG);
        }
        fine = fine && measure_limits(a, all->work->live.call, round, machine);
        gbench_set_time(state, all[0].seconds[round]);
    }
    return fine ? round : 0;
}

static void compare_times(const contender *all, int rounds, case_result *result) {
    for (int i = 0; i < result->contender_count; i++) {
        contender_result *r = &result->contenders[i];
        double ratios[MAX_ROUNDS];
        if (r->outcome != OUTCOME_TIMED)
            continue;
        for (int round = 0; round < rounds; round++)
            ratios[round] = all[i].seconds[round] / all[0].seconds[round];
        r->seconds = median(all[i].seconds, rounds);
        r->ratio = median(ratios, rounds);
        if (i > 0 && !r->is_companion && (result->ratio == 0 || r->ratio < result->ratio))
            result->ratio = r->ratio;
    }
}

static double median_share(double work, const double *seconds, const double *limit, int rounds) {
    double shares[MAX_ROUNDS];
    for (int round = 0; round < rounds; round++)
        shares[round] = limit[round] > 0 ? work / seconds[round] / limit[round] : 0;
    return median(shares, rounds);
}

static void compare_with_limits(const contender *ops, const limits *machine, int rounds,
                                case_result *result) {
    double of_peak = median_share(result->flops, ops->seconds, machine->flops, rounds),
           of_copy = median_share(result->bytes, ops->seconds, machine->bandwidth, rounds);
    result->peak_flops = median(machine->flops, rounds);
    result->copy_bandwidth = median(machine->bandwidth, rounds);
    result->memory_bound = of_copy > of_peak;
    result->share_of_limit = fmax(of_peak, of_copy);
}

static bool race_workload(arena *a, gbench_state *state, workload *w, case_result *result) {
    contender all[MAX_CONTENDERS];
    result->flops = ops_case_flops(w->live.call);
    result->bytes = ops_case_bytes(w->live.call);
    workload untuned = *w; /* the same tensors, with packed weights of its own */
    untuned.context = a->untuned;
    if (a->untuned)
        tune_workload(w, result->listed);
    do {
        int i = result->contender_count;
        enter(a, a->untuned && i == a->peer_count ? &untuned : w, i, &all[i], result);
    } while (++result->contender_count <= a->peer_count &&
             result->contenders[0].outcome == OUTCOME_TIMED);

    bool fine = true;
    if (result->contenders[0].outcome == OUTCOME_TIMED) {
        limits machine;
        int rounds = run_rounds(a, state, all, result, &machine);
        fine = rounds > 0;
        if (fine) {
            compare_times(all, rounds, result);
            compare_with_limits(&all[0], &machine, rounds, result);
        }
    }
    for (contender *c = all; c < all + result->contender_count; c++) {
        timer_release(&c->timer);
        if (c->prepared && c->peer->backend.release)
            c->peer->backend.release(&c->peer->session, &c->plan);
    }
    ops_packed_destroy(untuned.packed);
    return fine;
}

bool race(arena *a, gbench_state *rounds, case_result *result) {
    ops_case *model;
    workload w = {0};
    result->choice = ops_choice_defaults();
    bool fine = succeeded(NULL, ops_case_parse(result->listed->line, &model)) &&
                workload_create(&w, a->context, model, PLACE_ON_DEVICE) &&
                workload_fill(&w, DATA_MODEST, 1) && race_workload(a, rounds, &w, result);
    workload_destroy(&w);
    ops_case_destroy(model);
    return fine;
}
