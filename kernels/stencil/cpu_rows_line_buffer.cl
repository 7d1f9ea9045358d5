/* Line buffers of the CPU kernels. A line is a segment of an input row, padded according to the border mode,
 * in the representation that the first pass reads.
 *
 *   OPERAND_TYPE, OPERAND_BIAS  the first pass operates on (sample - OPERAND_BIAS), in this type
 *   RAW_LINES                   1 if lines hold unconverted samples, so that an input row can serve as a line
 *                               without a copy; 0 if samples are converted once, when the line is filled
 */

#define TO_OPERANDS(values) (CONVERT(OPERAND_TYPE, values) - SPLAT(OPERAND_TYPE, OPERAND_BIAS))
#if RAW_LINES
#define LINE_TYPE DATA_TYPE_IN
#define LINE_BIAS 0
#define LOAD_OPERANDS(address) TO_OPERANDS(LOAD(LINE_TYPE, address))
#else
#define LINE_TYPE OPERAND_TYPE
#define LINE_BIAS OPERAND_BIAS
#define LOAD_OPERANDS(address) LOAD(LINE_TYPE, address)
#endif

#if IS_RANK && !ALPHA
#define TO_LINE_VALUES(values) encode_key(values)
#else
#define TO_LINE_VALUES(values) (CONVERT(LINE_TYPE, values) - SPLAT(LINE_TYPE, LINE_BIAS))
#endif

typedef global const LINE_TYPE *Line;

/* Iterates x over vectors that cover [0, count), for count >= VECTOR_WIDTH, with one copy of the loop body.
 * The first and last vectors (phases 0 and 2) overlap their neighbors instead of exceeding the range. The
 * inner vectors (phase 1) start at `peel_count` plus a multiple of VECTOR_WIDTH. */
#define FOR_EACH_VECTOR(x, peel_count, count)                                                    \
    NO_UNROLL for (int phase = (peel_count) == 0; phase < 3; phase++)                            \
        NO_UNROLL for (long x = phase == 0 ? 0 : phase == 1 ? (peel_count) : (count) - VECTOR_WIDTH, \
                       end = phase == 1 ? (count) - VECTOR_WIDTH : x + 1; x < end; x += VECTOR_WIDTH)
#define IS_INNER_VECTOR (phase == 1)

/* Iterates `pixel` over [outer_start, inner_start) and [inner_stop, outer_stop). */
#define FOR_EACH_PADDING_PIXEL(pixel, outer_start, inner_start, inner_stop, outer_stop)          \
    NO_UNROLL for (int pixel = (outer_start) < (inner_start) ? (outer_start) : (inner_stop);     \
                   pixel < (outer_stop); pixel = pixel + 1 == (inner_start) ? (inner_stop) : pixel + 1)

INLINE void copy_vector_to_line(global LINE_TYPE *line, global const DATA_TYPE_IN *samples)
{
    VEC(SAMPLE_TYPE) values = CONVERT(SAMPLE_TYPE, LOAD(DATA_TYPE_IN, samples));
    values = PREMULTIPLY(VEC(SAMPLE_TYPE), values, BROADCAST_ALPHA(values),
                         ALPHA_LANE_MASK(SAMPLE_TYPE) > (SAMPLE_TYPE)0);
    STORE(LINE_TYPE, TO_LINE_VALUES(values), line);
}

/* Fills `line` with pixels [start, stop) of `row`, a range that may exceed [0, width). The pixels inside the
 * row are copied as vectors if they fill at least one. A null `row` gives the border constant throughout. */
INLINE void load_padded_row(global LINE_TYPE *line, global const DATA_TYPE_IN *row, int start, int stop,
                            int width, int border_mode, DATA_TYPE_IN border_value)
{
    int inner_start = MAX(start, 0), inner_stop = MIN(stop, width);
    const int sample_count = (inner_stop - inner_start) * CHANNELS;
    if (row && sample_count >= VECTOR_WIDTH) {
        FOR_EACH_VECTOR(x, 0, sample_count)
            copy_vector_to_line(line + (inner_start - start) * CHANNELS + x,
                                row + inner_start * CHANNELS + x);
    } else {
        inner_start = inner_stop = start;
    }
    FOR_EACH_PADDING_PIXEL(pixel, start, inner_start, inner_stop, stop) {
        const int input_x = row ? map_border_index(pixel, width, border_mode) : -1;
#define PADDED_SAMPLE(channel) (input_x < 0 ? BORDER_SAMPLE(channel) : row[input_x * CHANNELS + (channel)])
        NO_UNROLL for (int channel = 0; channel < CHANNELS; channel++) {
            const SAMPLE_TYPE sample =
                PREMULTIPLY_SAMPLE(PADDED_SAMPLE(channel), PADDED_SAMPLE(CHANNELS - 1), channel);
            line[(pixel - start) * CHANNELS + channel] = TO_LINE_VALUES(SPLAT(SAMPLE_TYPE, sample)).s0;
        }
    }
}
