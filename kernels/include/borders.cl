/* Border modes. The mode is a kernel argument, not a build option: only the border region evaluates it, and
 * changing it needs no rebuild. */

enum { BORDER_REPLICATE, BORDER_CONSTANT, BORDER_REFLECT, BORDER_REFLECT101, BORDER_WRAP };

/* Maps any `index` to the input index in [0, size) that supplies its value. Returns -1 if the value is the
 * border constant. */
INLINE int map_border_index(int index, int size, int border_mode)
{
    if ((uint)index < (uint)size)
        return index;
    if (border_mode == BORDER_CONSTANT)
        return -1;
    if (border_mode == BORDER_REPLICATE || size == 1)
        return index < 0 ? 0 : size - 1;
    const int period =
        border_mode == BORDER_WRAP ? size : border_mode == BORDER_REFLECT ? 2 * size : 2 * size - 2;
    int wrapped_index = index % period;
    if (wrapped_index < 0)
        wrapped_index += period;
    return wrapped_index < size ? wrapped_index : period - wrapped_index - (border_mode == BORDER_REFLECT);
}
