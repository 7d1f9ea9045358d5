/* The brute-force bilateral filter (Tomasi and Manduchi), as a pixel function of stencil/generic.cl.
 *
 * A neighbor's weight is its opacity times 2^(-SPATIAL_FACTOR * (dx² + dy²) - (RANGE_FACTOR * d)²),
 * where d is the L1 distance between its color and the center's.
 */

#define SPATIAL_FACTOR parameters[0]
#define RANGE_FACTOR parameters[1]
#define ROW_RADIUS(dy) (int)parameters[2 + RADIUS + (dy)]
#define RADIUS (MATRIX_WIDTH / 2)
#define MIN_EXPONENT VALUE(-100) /* keeps weights normal; subnormal arithmetic is slow on a CPU */

INLINE void compute_bilateral(Window window, Parameters parameters, Value output[OUTPUT_COLORS])
{
    /* The sums are of differences from the center, so a constant image stays exactly constant. Each row is
     * summed separately, which bounds the rounding error by the radius instead of the area. */
    Value center[COLORS], sums[COLORS], weight_sum = VALUE(0);
    FOR_EACH_COLOR(color, COLORS)
        center[color] = LOAD_COLOR(window, 0, 0, 0, color), sums[color] = VALUE(0);

    NO_UNROLL for (int dy = -RADIUS; dy <= RADIUS; dy++) {
        Value row_sums[COLORS], row_weight_sum = VALUE(0);
        FOR_EACH_COLOR(color, COLORS)
            row_sums[color] = VALUE(0);
        const int row_radius = ROW_RADIUS(dy);
        NO_UNROLL for (int dx = -row_radius; dx <= row_radius; dx++) {
            Value differences[COLORS], distance = VALUE(0);
            FOR_EACH_COLOR(color, COLORS) {
                differences[color] = LOAD_COLOR(window, 0, dy, dx, color) - center[color];
                distance = color ? distance + ABS(differences[color]) : ABS(differences[color]);
            }
            distance *= VALUE(RANGE_FACTOR);
            const Value exponent = VALUE(-SPATIAL_FACTOR * (dx * dx + dy * dy)) - distance * distance;
            Value weight = compute_exp2(MAX(exponent, MIN_EXPONENT)) * LOAD_OPACITY(window, 0, dy, dx);
#if FLOAT_INPUT /* skips NaN, infinity, and differences so large that even the minimum weight would count */
            weight = exponent > MIN_EXPONENT ? weight : VALUE(0);
            FOR_EACH_COLOR(color, COLORS)
                differences[color] = exponent > MIN_EXPONENT ? differences[color] : VALUE(0);
#endif
            row_weight_sum += weight;
            FOR_EACH_COLOR(color, COLORS)
                row_sums[color] += weight * differences[color];
        }
        weight_sum += row_weight_sum;
        FOR_EACH_COLOR(color, COLORS)
            sums[color] += row_sums[color];
    }
    FOR_EACH_COLOR(color, COLORS)
        output[color] = weight_sum > VALUE(0) ? center[color] + sums[color] / weight_sum : center[color];
}
