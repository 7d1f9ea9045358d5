/* Software prefetch and non-temporal stores for CPU kernels. The portable fallbacks give no cache hints. */

#if PORTABLE
#define PREFETCH(address)
#else
/* Prefetches the VECTOR_WIDTH elements at `address`. */
#define PREFETCH(address)                                                                        \
    for (int byte = 0; byte < VECTOR_WIDTH * sizeof(*(address)); byte += 64)                     \
    __builtin_prefetch((const void *)((size_t)(address) + byte), 0, 2)
#endif

/* `store_nontemporal` bypasses the cache, which avoids reading each cache line before it is written. It needs
 * an aligned address, and is faster only for float outputs that exceed the cache. */
#define MIN_NONTEMPORAL_SAMPLES (1 << 24)

#if HAS_AVX2 && FLOAT_OUTPUT
/* Inline assembly, because the compiler would merge its builtin with a regular store in another branch. */
#define STORE_QUARTER_NONTEMPORAL(n)                                                             \
    __asm__("vmovntdq %1, %0" : "=m"(((global int8 *)address)[n]) : "x"(GET_QUARTER(values, n)))
INLINE void store_nontemporal(VEC(float) values, global float *address)
{
    STORE_QUARTER_NONTEMPORAL(0);
    STORE_QUARTER_NONTEMPORAL(1);
    STORE_QUARTER_NONTEMPORAL(2);
    STORE_QUARTER_NONTEMPORAL(3);
}
#define fence_nontemporal_stores() X86_STORE_FENCE()
#else
#define store_nontemporal(values, address) STORE(DATA_TYPE_OUT, values, address)
#define fence_nontemporal_stores()
#endif
