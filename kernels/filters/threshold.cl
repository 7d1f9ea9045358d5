/* The pointwise stages of adaptive thresholding, as pixel functions of stencil/generic.cl. */

/* Rec. 601 luma, rounded to the nearest integer unless the samples are float. */
INLINE void compute_luma(Window window, Parameters parameters, Value output[OUTPUT_COLORS])
{
#define COLOR(index) LOAD_COLOR(window, 0, 0, 0, index)
#if COLORS < 3
    output[0] = COLOR(0);
#elif FLOAT_INPUT || ALPHA == PREMULTIPLIED
    output[0] = (COLOR(0) * VALUE(0.299f) + COLOR(1) * VALUE(0.587f)) + COLOR(2) * VALUE(0.114f);
#else /* 16-bit sums exceed float's 24 bits. The bias makes them positive, so that division takes the floor. */
    const VEC(int) sum =
        CONVERT(int, COLOR(0)) * 299 + CONVERT(int, COLOR(1)) * 587 + CONVERT(int, COLOR(2)) * 114;
    output[0] = CONVERT(WORK_TYPE, CONVERT(int, CONVERT(uint, sum + (500 + 32768 * 1000)) / 1000u) - 32768);
#endif
}

/* Input 0 is the luma, input 1 its local threshold, parameter 0 the bias and parameter 1 the threshold's
 * relative error. A pixel within that error is a tie, so a uniform area is black on every device. */
INLINE void compare_with_threshold(Window window, Parameters parameters, Value output[OUTPUT_COLORS])
{
    Value luma = LOAD_COLOR(window, 0, 0, 0, 0), threshold = LOAD_COLOR(window, 1, 0, 0, 0);
#if FLOAT_INPUT
    threshold += ABS(threshold) * VALUE(parameters[1]);
#elif ALPHA == PREMULTIPLIED /* dividing by the opacity left a fraction */
    luma = CONVERT(WORK_TYPE, CONVERT(int, luma + VALUE(0.5f)));
    threshold = CONVERT(WORK_TYPE, CONVERT(int, threshold + VALUE(0.5f)));
#endif
    output[0] = luma - threshold > VALUE(-parameters[0]) ? VALUE(255) : VALUE(0);
}
