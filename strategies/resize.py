"""Make dynamic dims static, and shrink sizes: equal ones together, as ops usually need them to agree."""

from collections.abc import Iterator

from reducer.core import Case, Choices, Chunks, Graph, Hint, Ladder, Plan, Value, edits, sizes_of

_EXACT_UP_TO = 128  # the exact threshold of a larger size costs many probes and tells little
_LARGE = 32
_MOST_OPS = 64
_MOST_INPUTS = 12  # for trying each axis of each on its own


def make_dims_static(case: Case, hint: Hint | None) -> Iterator[Plan]:
    """Give dynamic dims a fixed size.

    Shape arithmetic then folds away. A large program waits until a run has shown which sizes suit it.
    """
    has_sizes = case.needs_execution or case.ran or len(case.graph.ops) <= _MOST_OPS
    if has_sizes and case.program.supports(edits.MakeStatic):
        yield Chunks("static", [edits.MakeStatic(*dim) for dim in sizes_of(case.graph, case.inputs).items()])


def shrink_dims(case: Case, hint: Hint | None) -> Iterator[Plan]:
    """Shrink sizes, equal ones together."""
    axes = _axes(case) if case.program.supports(edits.Resize) else {}
    sizes = sorted({*axes.values(), *case.program.attribute_sizes()})
    yield Choices("all", [(edits.Resize(tuple((size, 1) for size in sizes)),)] if len(sizes) > 1 else [])
    for size in sizes:
        powers = [2**power for power in range((size - 1).bit_length())]
        yield Ladder(f"{size}", [(edits.Resize(((size, new),)),) for new in powers], ends_first=True)
        # 768 is 12 heads of 64: neither factor can shrink unless the product does.
        if multiples := [other for other in sizes if other % size == 0 and other != size]:
            scaled = (tuple((old, old // size * new) for old in (size, *multiples)) for new in powers)
            yield Ladder(f"{size} and multiples", [(edits.Resize(pairs),) for pairs in scaled])
        if size <= _EXACT_UP_TO:
            between = range(powers[-1] + 1, size)
            yield Ladder(f"{size} exactly", [(edits.Resize(((size, new),)),) for new in between])
    if len({name for name, _ in axes}) <= _MOST_INPUTS:
        yield from (Choices(repr(edit), [(edit,)]) for edit in _single_axes(axes))


def halve_dims(case: Case, hint: Hint | None) -> Iterator[Plan]:
    """Divide large sizes by 2, 4 or 8. For slowdowns only, which have no exact threshold."""
    sizes = set(_axes(case).values()) if case.program.supports(edits.Resize) else set()
    for size in sorted((size for size in sizes if size >= _LARGE), reverse=True):
        parts = [size // divisor for divisor in (8, 4, 2) if size % divisor == 0]
        yield Ladder(f"{size}", [(edits.Resize(((size, part),)),) for part in parts])


def lower_ranks(case: Case, hint: Hint | None) -> Iterator[Plan]:
    """Take leading axes of size 1 away."""
    rank = max((len(case.graph.dims_of(value.name)) for value in case.graph.inputs), default=0)
    if case.program.supports(edits.DropAxes):
        yield Choices("rank", [(edits.DropAxes(count),) for count in reversed(range(1, rank))])


def _axes(case: Case) -> dict[tuple[str, int], int]:
    """The size of each axis that could shrink, by value and position."""
    axes = {}
    for value in (*case.graph.inputs, *case.graph.constants, *_loaded(case.graph)):
        dims = case.graph.dims_of(value.name)
        if case.needs_execution and value.name in case.inputs:
            dims = case.inputs[value.name].shape
        is_shape = value.known and value.type is not None and value.type.dtype == "int64"
        if not is_shape and not case.program.is_shape_operand(value.name):
            axes.update(
                {(value.name, axis): dim for axis, dim in enumerate(dims) if isinstance(dim, int) and dim > 1}
            )
    return axes


def _loaded(graph: Graph) -> Iterator[Value]:
    """Yield the values that come from no other tensor, such as those that a dispatch loads."""
    for op in graph.top:
        if not any(type_ is None or type_.dims is not None for type_ in map(graph.type_of, op.inputs)):
            yield from (graph.values[name] for name in op.outputs if name)


def _single_axes(axes: dict[tuple[str, int], int]) -> Iterator[edits.Edit]:
    """Sizes that are equal by chance come apart here."""
    sizes = list(axes.values())
    for place, size in axes.items():
        if sizes.count(size) > 1:
            yield edits.Resize(((size, 1),), only=(place,))


def next_smaller(case: Case) -> list[tuple[int, int, tuple[str, int]]]:
    """Each size, the next below it that `shrink_dims` tries, and where it occurs. Least change first."""
    axes = _axes(case) if case.program.supports(edits.Resize) else {}
    places = {size: place for place, size in reversed(axes.items())}
    steps = [
        (size, size - 1 if size <= _EXACT_UP_TO else 2 ** ((size - 1).bit_length() - 1), place)
        for size, place in places.items()
    ]
    return sorted(steps, key=lambda step: step[0] / step[1])
