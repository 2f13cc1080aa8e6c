"""Convert between outlines and the edge lists that other formats store."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

from napari_clm.core.scheme import Outline, Scheme


def list_outline_edges(scheme: Scheme) -> list[tuple[int, int]]:
    """Return the pairs of landmark indices that are adjacent on an outline of `scheme`."""
    paths = (scheme.get_indices(outline.path).tolist() for outline in scheme.outlines)
    return [edge for indices in paths for edge in pairwise(indices)]


def build_outlines(
    edges: Iterable[Sequence[int]],
    names: Sequence[str],
    titles: Mapping[frozenset[int], str] | None = None,
) -> list[Outline]:
    """Build an outline from each path and cycle of a graph, skipping components that branch.

    Parameters
    ----------
    edges : iterable of (int, int)
        Pairs of 0-based landmark indices.
    names : sequence of str
        The landmark names.
    titles : mapping, optional
        Outline names, keyed by the set of their landmark indices.
    """
    neighbors: dict[int, list[int]] = defaultdict(list)
    for first, second in edges:
        if not (0 <= first < len(names) and 0 <= second < len(names)):
            raise ValueError(f"edge ({first}, {second}) has an index outside [0, {len(names)})")
        if first != second and second not in neighbors[first]:
            neighbors[first].append(second)
            neighbors[second].append(first)
    endpoints = [point for point in neighbors if len(neighbors[point]) == 1]
    paths: list[tuple[list[int], bool]] = []
    visited: set[int] = set()
    for start in (*endpoints, *neighbors):
        path, point = [], start
        while point not in visited and len(neighbors[point]) <= 2:
            visited.add(point)
            path.append(point)
            point = next((other for other in neighbors[point] if other not in visited), point)
        if path and all(set(neighbors[point]) <= set(path) for point in (path[0], path[-1])):
            paths.append((path, len(neighbors[start]) == 2))
    return [
        Outline(
            name=(titles or {}).get(frozenset(path)) or f"outline {number}",
            landmarks=tuple(names[point] for point in path),
            closed=closed,
        )
        for number, (path, closed) in enumerate(sorted(paths), 1)
    ]
