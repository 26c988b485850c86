#include "core/broadcast_sum.h"

#include <stdlib.h>

broadcast_sum split_loops(int count, const loop *loops, int leader, int target, bool may_cross) {
    loop sorted[2][OPS_MAX_RANK] = {0};
    int counts[2] = {0, 0};
    for (int i = 0; i < count; i++) {
        bool is_kept = loops[i].stride[target] != 0;
        sorted[is_kept][counts[is_kept]++] = loops[i];
    }
    broadcast_sum s = {nest_of(counts[1], sorted[1], leader), nest_of(counts[0], sorted[0], leader),
                       target, false};
    const loop *kept = &s.kept.loops[0], *summed = &s.summed.loops[0];
    s.across = summed->size <= 1 || (may_cross && kept->size > 1 &&
                                     llabs(kept->stride[leader]) < llabs(summed->stride[leader]));
    return s;
}
