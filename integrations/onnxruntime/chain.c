/* Finds the blocks of MobileNet and its kin among a plan's steps: a depthwise convolution with the
 * 1x1 ones before and after it. libops can take these through the cache a strip at a time. */
#include "plan.h"

static const ops_conv_args *convolution_of(const step *s) {
    const ops_conv_args *conv = s && !s->own ? s->args : NULL;
    return conv && ((const ops_args *)s->args)->kind == OPS_KIND_CONV ? conv : NULL;
}

static buffer *home_of(const ops_tensor *bound) {
    return operand_of(bound)->home;
}

/* Whether the next step alone reads what this one writes, as a whole. */
static bool feeds_next(const step *s) {
    const ops_conv_args *from = convolution_of(s), *to = from ? convolution_of(s->next) : NULL;
    if (!to || from->residual || (to->residual && home_of(to->residual) == home_of(from->y)))
        return false;
    const buffer *between = home_of(from->y);
    return between == home_of(to->x) && between->in_arena && between->last == s->next->clock &&
           memcmp(from->y, to->x, sizeof *to->x) == 0;
}

static bool is_grouped(const step *s) {
    return convolution_of(s)->groups > 1;
}

static int chain_length(const step *first) {
    if (!feeds_next(first))
        return 1;
    if (is_grouped(first))
        return is_grouped(first->next) ? 1 : 2;
    if (!is_grouped(first->next))
        return 1;
    return feeds_next(first->next) && !is_grouped(first->next->next) ? 3 : 2;
}

static void keep_alive(buffer *b, int first, int last) {
    b->first = (int)min64(b->first, first), b->last = (int)max64(b->last, last);
}

void find_chains(plan *made) {
    for (step *first = made->steps, *last; first; first = last->next) {
        first->chain_length = chain_length(first);
        last = first;
        for (int i = 1; i < first->chain_length; i++)
            last = last->next;
        if (last == first)
            continue;
        /* The layers run at the same time, so none of their tensors may share memory. */
        keep_alive(home_of(convolution_of(first)->x), first->clock, last->clock);
        for (const step *s = first; s != last->next; s = s->next)
            keep_alive(home_of(convolution_of(s)->y), first->clock, last->clock);
        home_of(convolution_of(last)->y)->donor = NULL;
    }
}
