/* Sizes derived from the FFT block of cpu_fft.cl, which has BLOCK_ROWS x BLOCK_COLUMNS complex pixels. */

/* A block produces two output tiles of this size, one below the other. */
#define TILE_HEIGHT (BLOCK_ROWS - MATRIX_HEIGHT + 1)
#define TILE_WIDTH (BLOCK_COLUMNS - MATRIX_WIDTH + 1)
#define INPUT_LINE_COUNT (TILE_HEIGHT + BLOCK_ROWS)
#define ROW_SAMPLES (BLOCK_COLUMNS * CHANNELS)
#define LINE_PITCH (ROW_SAMPLES + VECTOR_WIDTH)
