/* Values of OPERATION, which replaces the plain weighted sum of a window; 0 means a plain correlation.
 * correlation/combine_sums.cl implements the first three, and rank/selection.cl the rank filters. */

#define ADDITION 1
#define MAGNITUDE 2
#define UNSHARP 3
#define MINIMUM 4
#define MEDIAN 5
#define MAXIMUM 6

#define IS_RANK (OPERATION >= MINIMUM)
/* The number of matrices that are correlated with each window. */
#define TERM_COUNT (OPERATION == ADDITION || OPERATION == MAGNITUDE ? 2 : 1)
/* Whether an output depends on the window's center sample other than through the sums. */
#define NEEDS_CENTER (ALPHA || OPERATION == UNSHARP)
