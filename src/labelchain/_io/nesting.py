"""How deep a parsed JSON value is."""

from collections.abc import Iterable

_CONTAINERS = (list, tuple, set, dict)


def depth_of(value: object) -> int:
    """0 for a number or text, 1 for a flat list or object, and so on."""
    depth, level = 0, [value]
    while level := [item for item in level if isinstance(item, _CONTAINERS)]:
        depth += 1
        level = [inner for item in level for inner in nested_in(item)]
    return depth


def nested_in(container: Iterable[object]) -> Iterable[object]:
    """The items of a list or object, unless none of them is a list or object."""
    items = container.values() if isinstance(container, dict) else container
    # Vectors are long and flat, and this passes over them at C's speed.
    return () if set(map(type, items)).isdisjoint(_CONTAINERS) else items
