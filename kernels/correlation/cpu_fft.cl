/* Overlap-save FFT correlation on the CPU, for large dense matrices.
 *
 * A block has BLOCK_ROWS x BLOCK_COLUMNS complex pixels and holds two vertically adjacent tiles of the image:
 * one in its real part (part 0) and one in its imaginary part (part 1). It is stored as column panels four
 * samples wide, so that each vertical FFT stays in the L1 cache. The horizontal FFTs transpose four rows at a
 * time.
 *
 * The error is under 5e-13 * (the block's largest absolute sample) * (the L1 norm of the weights), so
 * rounding recovers integer sums exactly.
 *
 *   RECOMPUTE_SMALL_SUMS  1 for float images: see cpu_fft_recompute.cl
 *   RECOMPUTE_THRESHOLD   sums up to this fraction of the block's largest absolute sample are recomputed
 *
 * `constants` holds the twiddle factors, the matrix's spectrum (by group of four rows, then by column), and
 * the matrix.
 */

/* The extra element per panel keeps the panels from mapping to the same few cache sets. */
#define PANEL(n) (block + (n) * (BLOCK_ROWS + 1L))

#if !CLANG_VECTORS
#define SHUFFLE_DOUBLE4(a, b, i, j, k, l) shuffle2(a, b, (ulong4)(i, j, k, l))
#else
#define SHUFFLE_DOUBLE4 __builtin_shufflevector
#endif

INLINE void transpose_4x4(global double4 *const outputs[4], global double4 *const inputs[4])
{
    const double4 a = *inputs[0], b = *inputs[1], c = *inputs[2], d = *inputs[3];
    const double4 ab_even = SHUFFLE_DOUBLE4(a, b, 0, 4, 2, 6), ab_odd = SHUFFLE_DOUBLE4(a, b, 1, 5, 3, 7);
    const double4 cd_even = SHUFFLE_DOUBLE4(c, d, 0, 4, 2, 6), cd_odd = SHUFFLE_DOUBLE4(c, d, 1, 5, 3, 7);
    *outputs[0] = SHUFFLE_DOUBLE4(ab_even, cd_even, 0, 1, 4, 5),
    *outputs[1] = SHUFFLE_DOUBLE4(ab_odd, cd_odd, 0, 1, 4, 5);
    *outputs[2] = SHUFFLE_DOUBLE4(ab_even, cd_even, 2, 3, 6, 7),
    *outputs[3] = SHUFFLE_DOUBLE4(ab_odd, cd_odd, 2, 3, 6, 7);
}

/* Copies rows [row, row + 4) of the first `panel_count` panels to `transposed`, which has one line of
 * BLOCK_COLUMNS elements per channel and one row per lane. `is_inverse` copies in the opposite direction. */
INLINE void transpose_rows(global Complex *block, int row, int panel_count, global Complex *transposed,
                           bool is_inverse)
{
    NO_UNROLL for (uint panel = 0; panel < panel_count; panel++)
        UNROLL for (int part = 0; part < 2; part++) {
            global double4 *rows[4], *columns[4];
            UNROLL for (uint n = 0, x = 4 * panel; n < 4; n++, x++) {
                rows[n] = &PANEL(panel)[row + n].real + part;
                columns[n] = &transposed[x % CHANNELS * BLOCK_COLUMNS + x / CHANNELS].real + part;
            }
            transpose_4x4(is_inverse ? rows : columns, is_inverse ? columns : rows);
        }
}

/* Correlates a block in place. Only the first `panel_count` panels are transformed back. */
INLINE void filter_block(global Complex *block, int panel_count, global const double2 *twiddles)
{
    global Complex *transposed = PANEL(ROW_SAMPLES / 4);
    NO_UNROLL for (int panel = 0; panel < ROW_SAMPLES / 4; panel++)
        run_forward_fft(PANEL(panel), BLOCK_ROWS, twiddles);
    NO_UNROLL for (int row = 0; row < BLOCK_ROWS; row += 4) {
        global const Complex *spectrum =
            (global const Complex *)(twiddles + TWIDDLE_COUNT) + row / 4 * BLOCK_COLUMNS;
        transpose_rows(block, row, ROW_SAMPLES / 4, transposed, false);
        NO_UNROLL for (global Complex *line = transposed; line < transposed + ROW_SAMPLES;
                       line += BLOCK_COLUMNS) {
            run_forward_fft(line, BLOCK_COLUMNS, twiddles);
            NO_UNROLL for (int n = 0; n < BLOCK_COLUMNS; n++)
                line[n] = multiply_complex(line[n], spectrum[n].real, spectrum[n].imaginary);
            run_inverse_fft(line, BLOCK_COLUMNS, twiddles);
        }
        transpose_rows(block, row, panel_count, transposed, true);
    }
    NO_UNROLL for (int panel = 0; panel < panel_count; panel++)
        run_inverse_fft(PANEL(panel), BLOCK_ROWS, twiddles);
}

/* Processes one partition of the blocks. Its partition of `scratch` holds, in order: the tail buffer, the
 * block, four transposed rows, two line buffers and, if RECOMPUTE_SMALL_SUMS is 1, a copy of the input. */
NOINLINE void filter_partition(IMAGE_PARAMETERS, int scratch_pages, long partition, long partition_count)
{
    input += input_offset;
    output += output_offset;
    global uchar *tail_buffer = SCRATCH_PARTITION(partition, scratch_pages);
    global Complex *block = (global Complex *)(tail_buffer + TAIL_BUFFER_BYTES);
#define LINE(n) ((global double *)(PANEL(ROW_SAMPLES / 4) + ROW_SAMPLES) + (size_t)(n) * LINE_PITCH)
#define INPUT_LINE(y, part) LINE(RECOMPUTE_SMALL_SUMS ? 2 + (y) + (part) * TILE_HEIGHT : (part))
    const long blocks_per_strip = (output_width + TILE_WIDTH - 1) / TILE_WIDTH;
    const long block_count = blocks_per_strip * ((output_height + 2 * TILE_HEIGHT - 1) / (2 * TILE_HEIGHT));

    for (long block_index = partition; block_index < block_count; block_index += partition_count) {
        const int left = block_index % blocks_per_strip * TILE_WIDTH,
                  top = block_index / blocks_per_strip * 2 * TILE_HEIGHT;
        const int sample_count = MIN(TILE_WIDTH, output_width - left) * CHANNELS,
                  panel_count = (sample_count + 3) / 4;
        const int window_start = left - ANCHOR_X,
                  window_stop = window_start + sample_count / CHANNELS + MATRIX_WIDTH - 1;
        int2 nonzero_ranges[INPUT_LINE_COUNT];
        double max_abs = 0;
        NO_UNROLL for (int y = 0; y < BLOCK_ROWS; y++) {
            NO_UNROLL for (int part = 0; part < 2; part++) {
                const int input_y =
                    map_border_index(top + y + part * TILE_HEIGHT - anchor_y, input_height, border_mode);
                global double *line = INPUT_LINE(y, part);
                global const DATA_TYPE_IN *row = input + (long)input_y * input_pitch;
                NO_UNROLL for (int x = 0; x < ROW_SAMPLES; x += VECTOR_WIDTH)
                    PREFETCH(row + 2L * input_pitch + window_start * CHANNELS + x);
                load_padded_row(line, input_y < 0 ? 0 : row, window_start, window_stop, input_width,
                                border_mode, border_value);
                NO_UNROLL for (int x = (window_stop - window_start) * CHANNELS; x < ROW_SAMPLES;
                               x += VECTOR_WIDTH)
                    STORE(double, SPLAT(double, 0), line + x);
                if (RECOMPUTE_SMALL_SUMS)
                    nonzero_ranges[y + part * TILE_HEIGHT] = find_nonzero_range(line, &max_abs);
            }
            NO_UNROLL for (int panel = 0; panel < ROW_SAMPLES / 4; panel++)
                PANEL(panel)[y] = (Complex){((global double4 *)INPUT_LINE(y, 0))[panel],
                                            ((global double4 *)INPUT_LINE(y, 1))[panel]};
        }
        filter_block(block, panel_count, constants);
        NO_UNROLL for (int y = 0; y < MIN(TILE_HEIGHT, output_height - top); y++) {
            NO_UNROLL for (int panel = 0; panel < panel_count; panel++) {
                ((global double4 *)LINE(0))[panel] = PANEL(panel)[y].real;
                ((global double4 *)LINE(1))[panel] = PANEL(panel)[y].imaginary;
            }
            NO_UNROLL for (int part = 0; part < 2 && top + y + part * TILE_HEIGHT < output_height; part++) {
                const int output_y = top + y + part * TILE_HEIGHT;
                if (RECOMPUTE_SMALL_SUMS)
                    recompute_small_sums(
                        LINE(part), sample_count, max_abs * RECOMPUTE_THRESHOLD, INPUT_LINE(y, part),
                        nonzero_ranges + output_y - top,
                        (global const double *)constants + 2 * (TWIDDLE_COUNT + BLOCK_ROWS * BLOCK_COLUMNS));
                global DATA_TYPE_OUT *output_row = output + (long)output_y * output_pitch + left * CHANNELS;
                global const DATA_TYPE_IN *center_row =
                    input + (long)(output_y + CENTER_Y) * input_pitch + (left + CENTER_X) * CHANNELS;
                store_output_row(output_row, sample_count, LINE(part), constants, center_row, tail_buffer,
                                 center_row, output_row + output_pitch, false);
            }
        }
    }
}

kernel __attribute__((reqd_work_group_size(1, 1, 1)))
void filter_fft(IMAGE_PARAMETERS, int scratch_pages)
{
    filter_partition(IMAGE_ARGUMENTS, scratch_pages, get_global_id(0), get_global_size(0));
}
