"""Generates the Batcher networks with which rank/selection.cl selects the median of a square window.

A network is a list of comparators. A comparator is a pair of wires, and leaves the minimum on the first and
the maximum on the second. A run is a list of wires whose values are known to be in ascending order.
"""

from functools import cache

from ...ir.kernel import Defines

Run = list[int]
Network = list[tuple[int, int]]


@cache
def get_median_defines(window_size: int) -> Defines:
    """Returns a network that sorts one line of the window, and one that selects the median of sorted lines.

    Input wire `line * window_size + rank` of the second network holds element `rank` of that sorted line.
    """
    line_network: Network = []
    sorted_line = _append_sort(line_network, list(range(window_size)))
    window_network: Network = []
    # Sorting the elements of equal rank keeps each line sorted. Every element then has a rectangle of smaller
    # elements and a rectangle of larger ones, and for most elements one is too large for a median.
    sample_count = window_size * window_size
    median_rank, candidate_runs, discarded_below = sample_count // 2, [], 0
    for rank in range(window_size):
        run = _append_sort(window_network, list(range(rank, sample_count, window_size)))
        below_count = sum(
            (window_size - rank) * (window_size - index) - 1 > median_rank for index in range(window_size)
        )
        candidates = range(below_count, window_size)
        candidate_runs.append(
            [run[index] for index in candidates if (rank + 1) * (index + 1) - 1 <= median_rank]
        )
        discarded_below += below_count
    median_wire = _append_selection(window_network, candidate_runs, median_rank - discarded_below)
    return {
        "LINE_NETWORK": _format_network(line_network, sorted_line),
        "WINDOW_NETWORK": _format_network(window_network, [median_wire]),
    }


def _append_merge(network: Network, first: Run, second: Run) -> Run:
    """Appends Batcher's odd-even merge of two runs of any lengths, and returns the merged run."""
    if not first or not second:
        return first + second
    if len(first) == len(second) == 1:
        network.append((first[0], second[0]))
        return first + second
    min_wire, *even_wires = _append_merge(network, first[::2], second[::2])
    odd_wires = _append_merge(network, first[1::2], second[1::2])
    comparators = list(zip(odd_wires, even_wires, strict=False))
    network += comparators
    compared_wires = [wire for comparator in comparators for wire in comparator]
    return [min_wire, *compared_wires, *even_wires[len(comparators) :], *odd_wires[len(comparators) :]]


def _append_sort(network: Network, wires: list[int]) -> Run:
    """Appends an odd-even merge sort of `wires` to `network`, and returns the sorted run."""
    middle = len(wires) // 2
    if not middle:
        return wires
    first, second = _append_sort(network, wires[:middle]), _append_sort(network, wires[middle:])
    return _append_merge(network, first, second)


def _append_selection(network: Network, runs: list[Run], rank: int) -> int:
    """Appends comparators that select element `rank` of the union of `runs`, and returns its wire.

    Each step merges the two shortest runs, and discards the wires at either end that cannot have that rank.
    """
    while len(runs) > 1:
        first, second, *other_runs = sorted(runs, key=len)
        below_count = max(0, rank - sum(map(len, other_runs)))
        runs = [*other_runs, _append_merge(network, first, second)[below_count : rank + 1]]
        rank -= below_count
    return runs[0][rank]


def _format_network(network: Network, output_wires: Run) -> str:
    """Returns `network` as macro calls, without the comparators that cannot affect `output_wires`.

    Each input is loaded just before its first use, to reduce register pressure.
    """
    live_wires, live_comparators = set(output_wires), []
    for comparator in reversed(network):
        if live_wires.intersection(comparator):
            live_wires.update(comparator)
            live_comparators.append(comparator)
    unloaded_wires, statements = live_wires, []
    for comparator in reversed(live_comparators):
        statements += [f"LOAD_WIRE({wire})" for wire in comparator if wire in unloaded_wires]
        statements.append("COMPARE_SWAP({},{})".format(*comparator))
        unloaded_wires.difference_update(comparator)
    return "".join([*statements, *(f"STORE_WIRE({wire})" for wire in output_wires)])
