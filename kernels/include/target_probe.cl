/* Reports through the kernel name whether the compiler's target has AVX-512. It is never launched. */

#if defined(__AVX512BW__) && defined(__AVX512VL__)
kernel void has_avx512(void) {}
#else
kernel void lacks_avx512(void) {}
#endif
