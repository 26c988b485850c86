#include "core/float_types.h"

#include <string.h>

static bool is_listed(const char *name, const char *const *list) {
    while (*list && strcmp(*list, name) != 0)
        list++;
    return *list;
}

ops_status check_float_types(const void *args, const char *const *or_f32) {
    call c;
    TRY(read_call(args, &c));
    const char *leader = c.op->operands[0].name;
    ops_dtype dtype = operand_of(&c, 0)->dtype;
    if (dtype != OPS_F32 && dtype != OPS_F16 && dtype != OPS_BF16)
        return UNSUPPORTED("the type of %s (%s) must be f32, f16 or bf16", leader,
                           dtype_names[dtype]);
    for (int i = 1; i < c.op->operand_count; i++) {
        const ops_tensor *t = operand_of(&c, i);
        const char *name = c.op->operands[i].name;
        bool may_be_f32 = is_listed(name, or_f32);
        if (t && is_float(t->dtype) && t->dtype != dtype && !(may_be_f32 && t->dtype == OPS_F32))
            return UNSUPPORTED("the type of %s (%s) must be that of %s (%s)%s", name,
                               dtype_names[t->dtype], leader, dtype_names[dtype],
                               may_be_f32 ? " or f32" : "");
    }
    return OPS_OK;
}

ops_status check_one_float_type(const void *args) {
    return check_float_types(args, (const char *[]){NULL});
}
