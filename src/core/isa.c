#include "core/isa.h"

#if defined(__x86_64__)
#include <cpuid.h>

static bool has_avx2(void) {
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}

#ifdef OPS_EMULATE_AVX512

bool has_isa(isa set) {
    return set == ISA_portable || has_avx2();
}

#else

static bool has_avx512(void) {
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}

/* Older Clangs cannot ask __builtin_cpu_supports() for it. In a virtual machine CPUID takes tens of
 * microseconds, so the answer is kept. */
static bool has_avx_vnni(void) {
    static _Atomic int known = -1;
    unsigned features, unused;
    if (known < 0)
        known =
            __get_cpuid_count(7, 1, &features, &unused, &unused, &unused) && features & bit_AVXVNNI;
    return known;
}

bool has_isa(isa set) {
    switch (set) {
    case ISA_avx2: return has_avx2();
    case ISA_avx2_vnni: return has_avx2() && has_avx_vnni();
    case ISA_avx512: return has_avx512();
    case ISA_avx512_vnni: return has_avx512() && __builtin_cpu_supports("avx512vnni");
    default: return true;
    }
}

#endif
#elif defined(__aarch64__)
#include <sys/auxv.h>

bool has_isa(isa set) {
    return set != ISA_neon_dot || getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
}

#else

bool has_isa(isa set) {
    return set == ISA_portable;
}

#endif
