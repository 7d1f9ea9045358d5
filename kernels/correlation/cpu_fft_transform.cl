/* In-place radix-4 FFT in double precision. It computes four transforms at once, one per SIMD lane, so each
 * element fills one 64-byte cache line.
 *
 * The forward transform (decimation in frequency) writes its output in bit-reversed order, and the inverse
 * (decimation in time) reads its input in that order. twiddles[n] is exp(-2 pi i n / TWIDDLE_COUNT).
 */

#define TWIDDLE_COUNT 256 /* MAX_FFT_SIZE in operations/correlation/fft.py */

typedef struct {
    double4 real, imaginary;
} Complex;

INLINE Complex multiply_complex(Complex z, double4 real, double4 imaginary)
{
    return (Complex){z.real * real - z.imaginary * imaginary, z.real * imaginary + z.imaginary * real};
}

INLINE void apply_butterfly(Complex *a, Complex *b, double2 twiddle, bool is_inverse)
{
    const Complex operand = is_inverse ? multiply_complex(*b, twiddle.x, -twiddle.y) : *b;
    const Complex difference = {a->real - operand.real, a->imaginary - operand.imaginary};
    *a = (Complex){a->real + operand.real, a->imaginary + operand.imaginary};
    *b = is_inverse ? difference : multiply_complex(difference, twiddle.x, twiddle.y);
}

/* A forward stage splits each transform of `span` elements into two or four; an inverse stage merges them. */
INLINE void run_radix2_stage(global Complex *data, long span, global const double2 *twiddles, bool is_inverse)
{
    NO_UNROLL for (long n = 0, twiddle_stride = TWIDDLE_COUNT / (uint)span; n < span / 2; n++) {
        Complex a = data[n], b = data[n + span / 2];
        apply_butterfly(&a, &b, twiddles[n * twiddle_stride], is_inverse);
        data[n] = a, data[n + span / 2] = b;
    }
}

INLINE void run_radix4_stage(global Complex *data, long size, long span, global const double2 *twiddles,
                             bool is_inverse)
{
    const long stride = span >> 2, twiddle_stride = TWIDDLE_COUNT / (uint)span;
    NO_UNROLL for (long n = 0; n < stride; n++) {
        const double2 twiddle_ac = twiddles[n * twiddle_stride],
                      twiddle_bd = twiddles[n * twiddle_stride + TWIDDLE_COUNT / 4];
        const double2 inner_twiddle = twiddles[2 * n * twiddle_stride];
        NO_UNROLL for (global Complex *group = data + n; group < data + size; group += span) {
            Complex a = group[0], b = group[stride], c = group[2 * stride], d = group[3 * stride];
            if (is_inverse)
                apply_butterfly(&a, &b, inner_twiddle, true), apply_butterfly(&c, &d, inner_twiddle, true);
            apply_butterfly(&a, &c, twiddle_ac, is_inverse), apply_butterfly(&b, &d, twiddle_bd, is_inverse);
            if (!is_inverse)
                apply_butterfly(&a, &b, inner_twiddle, false), apply_butterfly(&c, &d, inner_twiddle, false);
            group[0] = a, group[stride] = b, group[2 * stride] = c, group[3 * stride] = d;
        }
    }
}

/* `size` must be a power of two. */
#define IS_POWER_OF_FOUR(size) ((size) & 0x5555)

NOINLINE void run_forward_fft(global Complex *data, int size, global const double2 *twiddles)
{
    if (!IS_POWER_OF_FOUR(size))
        run_radix2_stage(data, size, twiddles, false);
    NO_UNROLL for (int span = IS_POWER_OF_FOUR(size) ? size : size / 2; span >= 4; span >>= 2)
        run_radix4_stage(data, size, span, twiddles, false);
}

NOINLINE void run_inverse_fft(global Complex *data, int size, global const double2 *twiddles)
{
    NO_UNROLL for (int span = 4; span <= size; span *= 4)
        run_radix4_stage(data, size, span, twiddles, true);
    if (!IS_POWER_OF_FOUR(size))
        run_radix2_stage(data, size, twiddles, true);
}
