/* Helpers for all GPU layer kernels.
 *
 *   LOCAL_SIZE  the work-items in a work-group
 */

#define WORK_GROUP_KERNEL kernel __attribute__((reqd_work_group_size(LOCAL_SIZE, 1, 1))) void

/* A cooperative loop: the work-group covers `index` in [0, count), and n numbers a work-item's iterations. */
#define ITERATIONS_PER_ITEM(count) CEIL_DIV(count, LOCAL_SIZE)
#define COOPERATIVE_FOR(count, n, index)                                                         \
    UNROLL for (uint n = 0, index = (uint)get_local_id(0) % LOCAL_SIZE;                          \
                n < ITERATIONS_PER_ITEM(count); n++, index += LOCAL_SIZE)                        \
        if ((n + 1) * LOCAL_SIZE <= (count) || index < (count))

INLINE void unpack_vec4(uint *words, uint4 vector)
{
    words[0] = vector.x, words[1] = vector.y, words[2] = vector.z, words[3] = vector.w;
}

INLINE bool is_column_in_bounds(const LayerGeometry *layer, int z, int x)
{
    return (IS_2D | IS_IN_RANGE(z, layer->input_size.z)) & IS_IN_RANGE(x, layer->input_size.x);
}
