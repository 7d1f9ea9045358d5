/* The generic stencil kernel: borders, tiling, alpha and output conversion around one pixel function.
 *
 * An operation supplies
 *
 *     INLINE void PIXEL_FUNCTION(Window window, Parameters parameters, Value output[OUTPUT_COLORS]);
 *
 * which reads its inputs through LOAD_COLOR and LOAD_OPACITY. Each lane of a Value is one pixel: a CPU runs
 * the function on a vector of adjacent pixels, and a GPU on a scalar. So conditions on a Value use ?:, not if.
 *
 *   INPUT_COUNT                    number of input images, 1 to 4, all of one pixel format
 *   CHANNELS, OUTPUT_CHANNELS      samples per pixel, including alpha
 *   ANCHOR_X                       as in include/types.cl
 *   HALO_TOP, HALO_LEFT            position of the center within the window
 *   TILE_WIDTH, TILE_HEIGHT        output pixels per tile
 *   WORK_TYPE                      float, or double if float's error could reach half a level
 *   LN_2                           the natural logarithm of 2, in WORK_TYPE
 *   CLAMP_TO_ALPHA                 1 saturates a premultiplied color at its alpha
 *   FLOAT_INPUT                    1 if DATA_TYPE_IN is float
 *   OPAQUE, OUTPUT_OPAQUE          maximum alpha of the inputs and of the output
 *   UNFILTERED_GAIN, _SHIFT, _SCALE  convert the color of a transparent pixel, which is not filtered
 */

#define COLORS (ALPHA ? CHANNELS - 1 : CHANNELS)
#define OUTPUT_COLORS (ALPHA ? OUTPUT_CHANNELS - 1 : OUTPUT_CHANNELS)

typedef VEC(WORK_TYPE) Value;
typedef global const WORK_TYPE *restrict Parameters;
#define VALUE(scalar) SPLAT_WORK(scalar)
#define ABS(value) MAX(value, -(value))

/* The pixel at (dy, dx) from the window's center. Colors are never premultiplied, and opacity is in [0, 1]. */
#define LOAD_COLOR(window, input_index, dy, dx, color) load_sample(window, input_index, dy, dx, color)
#define LOAD_OPACITY(window, input_index, dy, dx)                                                \
    (ALPHA ? load_sample(window, input_index, dy, dx, CHANNELS - 1) : VALUE(1))

/* Returns 2^exponent for an exponent in [-126, 0], to within a few ulp. */
INLINE Value compute_exp2(Value exponent)
{
#if VECTOR_WIDTH == 1
    return exp2(exponent);
#else /* PoCL's exp2 is a library call; this is range reduction and a Taylor polynomial in Horner form */
    const VEC(int) integer_part = CONVERT(int, exponent - VALUE(0.5f));
    const Value fraction = exponent - CONVERT(WORK_TYPE, integer_part);
    const int degree = sizeof(WORK_TYPE) == 4 ? 6 : 12;
    WORK_TYPE coefficients[13] = {1};
    UNROLL for (int power = 1; power <= degree; power++)
        coefficients[power] = coefficients[power - 1] * LN_2 / power;
    Value polynomial = VALUE(coefficients[degree]);
    UNROLL for (int power = degree - 1; power >= 0; power--)
        polynomial = polynomial * fraction + VALUE(coefficients[power]);
    return polynomial * CONVERT(WORK_TYPE, BITCAST(float, (integer_part + 127) << 23));
#endif
}

typedef struct {
    global const DATA_TYPE_IN *samples;
    int pitch, height, width, border_mode;
    DATA_TYPE_IN border_value;
} Image;

#define REPEAT_1(F) F(0)
#define REPEAT_2(F) REPEAT_1(F) F(1)
#define REPEAT_3(F) REPEAT_2(F) F(2)
#define REPEAT_4(F) REPEAT_3(F) F(3)
#define FOR_EACH_INPUT(F) PASTE(REPEAT_, INPUT_COUNT)(F)
#define DECLARE_INPUT_BUFFER(n) global const DATA_TYPE_IN *input##n,
#define DECLARE_INPUT_LAYOUT(n) long input_offset##n, int input_pitch##n,
#define INITIALIZE_IMAGE(n)                                                                      \
    {input##n + input_offset##n, input_pitch##n, input_height, input_width, border_mode, border_value},

#define STENCIL_PARAMETERS                                                                       \
    FOR_EACH_INPUT(DECLARE_INPUT_BUFFER) global DATA_TYPE_OUT *restrict output,                  \
    Parameters parameters, global WORK_TYPE *restrict scratch,                                   \
    FOR_EACH_INPUT(DECLARE_INPUT_LAYOUT) long output_offset, int input_height, int input_width,  \
    int output_height, int output_width, int output_pitch, int anchor_y,                         \
    int border_mode, DATA_TYPE_IN border_value

/* Converts a stored sample to a straight color or, in the alpha channel, to an opacity. */
INLINE WORK_TYPE decode_sample(DATA_TYPE_IN sample, DATA_TYPE_IN alpha, int channel)
{
    if (!ALPHA)
        return sample;
    const WORK_TYPE opacity = alpha == OPAQUE ? 1 : alpha > 0 ? alpha * (1 / (WORK_TYPE)OPAQUE) : 0;
    if (channel == CHANNELS - 1)
        return opacity;
    return ALPHA == PREMULTIPLIED && opacity > 0 ? sample / opacity : sample;
}

/* Reads and decodes the sample at any (y, x), applying the border mode. */
INLINE WORK_TYPE read_padded_sample(Image image, int y, int x, int channel)
{
    y = map_border_index(y, image.height, image.border_mode);
    x = map_border_index(x, image.width, image.border_mode);
    if (y < 0 || x < 0)
        return decode_sample(image.border_value, OPAQUE, channel);
    global const DATA_TYPE_IN *pixel = image.samples + (long)y * image.pitch + x * CHANNELS;
    return decode_sample(pixel[channel], pixel[CHANNELS - 1], channel);
}

INLINE VEC(DATA_TYPE_OUT) encode_sample(Value value, WORK_TYPE offset, int rounding)
{
#if FLOAT_OUTPUT
    return CONVERT(float, value + VALUE(offset));
#else
    return SATURATE_OUTPUT(round_and_clamp(value, offset, rounding));
#endif
}

/* Converts one color that PIXEL_FUNCTION computed. `center` is the first input's color at the same pixel. */
INLINE VEC(DATA_TYPE_OUT) encode_color(Value value, Value center, Value opacity)
{
    value = ((ABSOLUTE ? ABS(value) : value) * VALUE(GAIN) + VALUE(SHIFT)) / VALUE(SCALE);
    if (!ALPHA)
        return encode_sample(value, OFFSET, ROUNDING);
    if (ALPHA == PREMULTIPLIED) {
        value += VALUE(OFFSET);
        value = (CLAMP_TO_ALPHA ? MIN(value, VALUE(OUTPUT_OPAQUE)) : value) * opacity;
    }
    const Value unfiltered =
        (center * VALUE(UNFILTERED_GAIN) + VALUE(UNFILTERED_SHIFT)) / VALUE(UNFILTERED_SCALE);
    const VEC(float) filtered_sample =
        CONVERT(float, encode_sample(value, ALPHA == PREMULTIPLIED ? 0 : OFFSET, ROUNDING));
    const VEC(float) unfiltered_sample = CONVERT(float, encode_sample(unfiltered, 0, ROUNDING));
    return CONVERT(DATA_TYPE_OUT, CONVERT(float, opacity) > 0 ? filtered_sample : unfiltered_sample);
}

/* Declares `pixel` and computes the output pixel in it. Alpha is that of the first input's center. */
#define COMPUTE_OUTPUT_PIXEL(pixel, window)                                                      \
    VEC(DATA_TYPE_OUT) pixel[OUTPUT_CHANNELS];                                                   \
    Value values[OUTPUT_COLORS];                                                                 \
    PIXEL_FUNCTION(window, parameters, values);                                                  \
    const Value opacity = LOAD_OPACITY(window, 0, 0, 0);                                         \
    FOR_EACH_COLOR(color, OUTPUT_COLORS)                                                         \
        pixel[color] = encode_color(values[color], LOAD_COLOR(window, 0, 0, 0, color), opacity); \
    if (ALPHA)                                                                                   \
        pixel[OUTPUT_CHANNELS - 1] = encode_sample(opacity * VALUE(OUTPUT_OPAQUE), 0, NEAREST);

/* Unrolling keeps a few colors in registers. For many, it would only increase the build time. */
#if CHANNELS <= 8
#define FOR_EACH_COLOR(color, count) UNROLL for (int color = 0; color < (count); color++)
#else
#define FOR_EACH_COLOR(color, count) NO_UNROLL for (int color = 0; color < (count); color++)
#endif

/* A staged tile has one line for each input row, input and channel, in that order. */
#define STAGED_LINE(row, input_index, channel)                                                   \
    ((((row) * INPUT_COUNT + (input_index)) * CHANNELS + (channel)) * LINE_PITCH)
