#include "tune/contest.h"

#include "core/cpu.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_OFFERS = 256,
    FAMILY_PLACES = MAX_CANDIDATES * 2 / 3, /* for the best of each solver and weight format */
    FEWEST_ROUNDS = 3,                      /* before a candidate can win, or be dropped */
    MAX_REPEATS = 1000,
};

static const double HOPELESS_ESTIMATE = 4; /* times the model's pick: not worth timing */
static const double HOPELESS_TIME = 1.25;  /* times the leader: not worth timing again */
static const double CLEAR_RATIO = 0.97;    /* to beat the model's pick by this much... */
static const double CLEAR_SHARE = 0.75;    /* ...and at all in this share of the rounds */
static const double TURN_SECONDS = 200e-6; /* long against the clock's steps */
static const double COLD_SECONDS = 5e-3;   /* a longer call does not feel cold caches */

/* The best offers, by their estimates. */
typedef struct ranking {
    method methods[MAX_OFFERS];
    int count;
} ranking;

static void rank_offer(void *state, const plan *p, const char *refusal) {
    ranking *r = state;
    int place = r->count;
    while (place > 0 && p->config.seconds < r->methods[place - 1].config.seconds)
        place--;
    if (refusal || place == MAX_OFFERS)
        return;
    r->count = (int)min64(r->count + 1, MAX_OFFERS);
    memmove(&r->methods[place + 1], &r->methods[place],
            (size_t)(r->count - 1 - place) * sizeof(method));
    r->methods[place] = method_of(p);
}

/* Whether the field has this method, or with `by_family` one of its solver and format. */
static bool has_entered(const contest *field, const method *m, bool by_family) {
    for (int i = 0; i < field->count; i++) {
        const method *other = &field->candidates[i].method;
        if (other->solver == m->solver &&
            (by_family ? same_format(other->config.format, m->config.format)
                       : !memcmp(other->config.knob, m->config.knob, sizeof m->config.knob)))
            return true;
    }
    return false;
}

static void enter_best(contest *field, const ranking *r, bool by_family, int places) {
    double limit = HOPELESS_ESTIMATE * field->candidates[0].method.config.seconds;
    for (int i = 0; i < r->count && field->count < places; i++)
        if (r->methods[i].config.seconds <= limit && !has_entered(field, &r->methods[i], by_family))
            field->candidates[field->count++] = (candidate){r->methods[i]};
}

/* A model errs more between solvers than within one, so each gets a place before any gets two. */
ops_status nominate(ops_context *context, const call *c, plan_purpose purpose, const plan *model,
                    contest *field) {
    void *memory;
    TRY(allocate(&context->options.allocator, sizeof(ranking), &memory));
    ranking *r = memory;
    r->count = 0;
    plan shown;
    ops_status status = survey_plans(context, c, purpose, &shown, rank_offer, r);
    field->candidates[0] = (candidate){method_of(model)};
    field->count = 1;
    enter_best(field, r, true, FAMILY_PLACES);
    enter_best(field, r, false, MAX_CANDIDATES);
    release(&context->options.allocator, r);
    return status;
}

static int compare_doubles(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Sorts the values, and gives the first that at least this share of them do not pass. */
static double quantile(double *values, int count, double share) {
    qsort(values, (size_t)count, sizeof *values, compare_doubles);
    return values[(int)ceil(share * count) - 1];
}

/* A machine's speed drifts, so only times of one round are compared. */
static double ratio_to_model(const contest *field, const candidate *k, double share) {
    double ratios[MAX_ROUNDS];
    for (int round = 0; round < k->rounds; round++)
        ratios[round] = k->seconds[round] / field->candidates[0].seconds[round];
    return quantile(ratios, k->rounds, share);
}

double seconds_of(const contest *field, const candidate *k) {
    candidate model = field->candidates[0];
    return quantile(model.seconds, model.rounds, 0.5) * ratio_to_model(field, k, 0.5);
}

const candidate *winner_of(const contest *field) {
    const candidate *winner = &field->candidates[0];
    double best = CLEAR_RATIO;
    for (const candidate *k = winner + 1; k < field->candidates + field->count; k++)
        if (k->rounds >= FEWEST_ROUNDS && ratio_to_model(field, k, CLEAR_SHARE) < 1 &&
            ratio_to_model(field, k, 0.5) < best) {
            winner = k;
            best = ratio_to_model(field, k, 0.5);
        }
    return winner;
}

/* Runs each candidate once, for as long as the fewest rounds would still fit the time. That run,
 * which packs weights and touches new memory, counts only if no round follows. */
static ops_status admit(contest *field, trial *t, double deadline) {
    double round_seconds = 0;
    for (int i = 0; i < field->count; i++) {
        candidate *k = &field->candidates[i];
        double expected = field->candidates[0].seconds[0];
        if (i > 0 &&
            seconds_now() + expected + FEWEST_ROUNDS * (round_seconds + expected) > deadline) {
            field->count = i;
            break;
        }
        TRY(time_method(t, &k->method, 1, false, &k->seconds[0]));
        k->rounds = 1;
        round_seconds += k->seconds[0];
    }
    return OPS_OK;
}

/* Takes the model's pick and all who may still win through one round. */
static ops_status run_round(contest *field, trial *t, int round) {
    double leader = 1;
    for (int i = 0; i < field->count; i++)
        leader = fmin(leader, ratio_to_model(field, &field->candidates[i], 0.5));
    double usual = seconds_of(field, &field->candidates[0]);
    int repeats = (int)fmin(ceil(TURN_SECONDS / usual), MAX_REPEATS);
    for (int i = 0; i < field->count; i++) {
        candidate *k = &field->candidates[i];
        if (i > 0 && round >= FEWEST_ROUNDS &&
            (k->rounds < round || ratio_to_model(field, k, 0.5) > HOPELESS_TIME * leader))
            continue;
        TRY(time_method(t, &k->method, repeats, usual < COLD_SECONDS, &k->seconds[round]));
        k->rounds = round + 1;
    }
    return OPS_OK;
}

ops_status hold_contest(contest *field, trial *t, double deadline) {
    TRY(admit(field, t, deadline));
    double round_seconds = 0;
    for (int i = 0; i < field->count; i++)
        round_seconds += field->candidates[i].seconds[0];
    for (int round = 0; round < MAX_ROUNDS && seconds_now() + round_seconds < deadline; round++) {
        double start = seconds_now();
        TRY(run_round(field, t, round));
        round_seconds = seconds_now() - start;
    }
    return OPS_OK;
}
