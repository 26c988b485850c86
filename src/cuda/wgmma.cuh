/* The wgmma instruction: 64 rows by N columns of sums, over a depth of 32 bytes.
 *
 * Warp w of the warpgroup holds rows 16 w to 16 w + 15, as N / 8 of mma()'s fragments side by side.
 * With `add` false the sums start from zero. A_ACROSS and B_ACROSS say that the rows of that tile
 * in shared memory run across the depth, which only the 16-bit types allow. */
#ifndef OPS_CUDA_WGMMA_CUH
#define OPS_CUDA_WGMMA_CUH

/* An asm statement names each register, so the lists are spelled out. */
#define NAMES_16 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15"
#define NAMES_32 NAMES_16 ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define NAMES_64                                                                                   \
    NAMES_32 ","                                                                                   \
             "%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,"                    \
             "%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define NAMES_96                                                                                   \
    NAMES_64 ","                                                                                   \
             "%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79,"                    \
             "%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95"
#define NAMES_128                                                                                  \
    NAMES_96 ","                                                                                   \
             "%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111,"        \
             "%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127"
#define SUMS_4(as, i) as(sums[i]), as(sums[i + 1]), as(sums[i + 2]), as(sums[i + 3])
#define SIXTEEN(as, i) SUMS_4(as, i), SUMS_4(as, i + 4), SUMS_4(as, i + 8), SUMS_4(as, i + 12)
#define SUMS_16(as) SIXTEEN(as, 0)
#define SUMS_32(as) SUMS_16(as), SIXTEEN(as, 16)
#define SUMS_64(as) SUMS_32(as), SIXTEEN(as, 32), SIXTEEN(as, 48)
#define SUMS_96(as) SUMS_64(as), SIXTEEN(as, 64), SIXTEEN(as, 80)
#define SUMS_128(as) SUMS_96(as), SIXTEEN(as, 96), SIXTEEN(as, 112)

#define WGMMA_AS(columns, depth, type, count, flag, factors, across, ...)                          \
    asm volatile("{ .reg .pred add; setp.ne.b32 add, " flag ", 0;\n"                               \
                 "wgmma.mma_async.sync.aligned.m64n" #columns depth ".f32." type "." type          \
                 " {" NAMES_##count "}, " factors ", add, 1, 1" across "; }"                       \
                 : SUMS_##count("+f")                                                              \
                 : "r"((int)add), __VA_ARGS__)

#define WGMMA(columns, count, flag, factors, across, ...)                                          \
    if constexpr (N == columns && std::is_same_v<T, half>)                                         \
        WGMMA_AS(columns, "k16", "f16", count, flag, factors, across, __VA_ARGS__);                \
    else if constexpr (N == columns && std::is_same_v<T, bfloat>)                                  \
        WGMMA_AS(columns, "k16", "bf16", count, flag, factors, across, __VA_ARGS__);               \
    else if constexpr (N == columns && std::is_same_v<T, e4m3>)                                    \
        WGMMA_AS(columns, "k32", "e4m3", count, flag, factors, "", __VA_ARGS__);                   \
    else if constexpr (N == columns)                                                               \
    WGMMA_AS(columns, "k8", "tf32", count, flag, factors, "", __VA_ARGS__)

/* Both factors are matrix_descriptor()s. */
template <typename T, int N, bool A_ACROSS = false, bool B_ACROSS = false>
DEVICE void wgmma(float (&sums)[N / 2], uint64_t a, uint64_t b, bool add) {
    static_assert(N % 64 == 0 && N <= 256);
#define FACTORS "l"(a), "l"(b), "n"((int)A_ACROSS), "n"((int)B_ACROSS)
    WGMMA(64, 32, "%32", "%33, %34", ", %35, %36", FACTORS);
    WGMMA(128, 64, "%64", "%65, %66", ", %67, %68", FACTORS);
    WGMMA(192, 96, "%96", "%97, %98", ", %99, %100", FACTORS);
    WGMMA(256, 128, "%128", "%129, %130", ", %131, %132", FACTORS);
#undef FACTORS
}

#define WGMMA_INT8_AS(signs, types, columns, count, flag, operands)                                \
    if constexpr (N == columns && SIGNS == (signs))                                                \
    asm volatile("{ .reg .pred add; setp.ne.b32 add, " flag ", 0;\n"                               \
                 "wgmma.mma_async.sync.aligned.m64n" #columns "k32.s32." types " {" NAMES_##count  \
                 "}, " operands ", add; }"                                                         \
                 : SUMS_##count("+r")                                                              \
                 : "r"((int)add), "l"(a), "l"(b))

#define WGMMA_INT8(...)                                                                            \
    WGMMA_INT8_AS(0, "u8.u8", __VA_ARGS__);                                                        \
    WGMMA_INT8_AS(A_SIGNED, "s8.u8", __VA_ARGS__);                                                 \
    WGMMA_INT8_AS(B_SIGNED, "u8.s8", __VA_ARGS__);                                                 \
    WGMMA_INT8_AS(A_SIGNED | B_SIGNED, "s8.s8", __VA_ARGS__)

/* The same for int8, whose sums wrap. */
template <int SIGNS, int N>
DEVICE void wgmma(int (&sums)[N / 2], uint64_t a, uint64_t b, bool add) {
    static_assert(N % 64 == 0 && N <= 256);
    WGMMA_INT8(64, 32, "%32", "%33, %34");
    WGMMA_INT8(128, 64, "%64", "%65, %66");
    WGMMA_INT8(192, 96, "%96", "%97, %98");
    WGMMA_INT8(256, 128, "%128", "%129, %130");
}

/* The first factor is in registers, as for mma(). */
template <typename T, int N, bool B_ACROSS = false>
DEVICE void wgmma(float (&sums)[N / 2], const uint32_t (&a)[4], uint64_t b, bool add) {
    static_assert((N == 32 || N % 64 == 0) && N <= 256);
#define FACTORS "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"((int)B_ACROSS)
    WGMMA(32, 16, "%16", "{%17,%18,%19,%20}, %21", ", %22", FACTORS);
    WGMMA(64, 32, "%32", "{%33,%34,%35,%36}, %37", ", %38", FACTORS);
    WGMMA(128, 64, "%64", "{%65,%66,%67,%68}, %69", ", %70", FACTORS);
    WGMMA(192, 96, "%96", "{%97,%98,%99,%100}, %101", ", %102", FACTORS);
    WGMMA(256, 128, "%128", "{%129,%130,%131,%132}, %133", ", %134", FACTORS);
#undef FACTORS
}

#endif
