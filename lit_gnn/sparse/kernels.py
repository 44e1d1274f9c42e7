# mypy: ignore-errors
"""Triton kernels over CSR rows. `launch.py` calls them. Capitalised arguments are tensors, or None.

One program sums one piece of a row, so a hub does not hold up the rest. The entries are cut at every multiple
of PIECE. Program `row` takes that row up to its second cut, which for most rows is all of it. Program
`rows + cut` takes the piece that starts at a later cut. Each writes the output row of its own number, and
`join` adds the later pieces to their rows, always in one order: with no atomic sums, results repeat exactly.
"""

import triton
import triton.language as tl

PIECE = tl.constexpr(256)
LOWEST = tl.constexpr(-1e30)


@triton.jit
def _second_cut(entry):
    return (entry // PIECE + 2) * PIECE


@triton.jit
def _piece(Rowptr, Owner, rows):
    """This program's number, its row, its range of entries, and whether it has anything to write."""
    program = tl.program_id(0).to(tl.int64)
    is_first = program < rows
    row = tl.where(is_first, program, tl.load(Owner + program - rows, program >= rows, 0))
    row_start, row_end = tl.load(Rowptr + row), tl.load(Rowptr + row + 1)
    start = tl.where(is_first, row_start, (program - rows) * PIECE)
    end = tl.minimum(row_end, tl.where(is_first, _second_cut(row_start), start + PIECE))
    writes = is_first | (start >= _second_cut(row_start))
    return program, row, start, tl.where(writes, end, start), writes


@triton.jit(do_not_specialize=["rows"])
def reduce(
    Rowptr, Owner, rows, Col, Weight, X, Out,
    WIDTH: tl.constexpr, MAX: tl.constexpr, ENTRIES: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """Each row's sum, or maximum, of Weight * X[Col]. Without Col, X has a row for each entry."""
    program, _, at, end, writes = _piece(Rowptr, Owner, rows)
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    total = tl.full([ENTRIES, COLUMNS], LOWEST if MAX else 0.0, tl.float32)
    while at < end:
        entry = at + tl.arange(0, ENTRIES)
        live = entry < end
        source = entry if Col is None else tl.load(Col + entry, live, 0).to(tl.int64)
        inside = live[:, None] & (column < WIDTH)
        x = tl.load(X + source[:, None] * WIDTH + column, inside, 0.0).to(tl.float32)
        if Weight is not None:
            x *= tl.load(Weight + entry, live, 0.0).to(tl.float32)[:, None]
        total = tl.where(inside, tl.maximum(total, x), total) if MAX else total + x
        at += ENTRIES
    if writes:
        tl.store(Out + program * WIDTH + column, tl.max(total, 0) if MAX else tl.sum(total, 0), column < WIDTH)


@triton.jit(do_not_specialize=["rows"])
def join(Rowptr, Owner, rows, Out, WIDTH: tl.constexpr, MAX: tl.constexpr, COLUMNS: tl.constexpr):
    """The program at a row's second cut folds all the later pieces into that row."""
    cut = tl.program_id(0).to(tl.int64)
    row = tl.load(Owner + cut)
    if cut * PIECE == _second_cut(tl.load(Rowptr + row)):
        column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
        row_end = tl.load(Rowptr + row + 1)
        total = tl.load(Out + row * WIDTH + column, column < WIDTH, 0.0)
        while cut * PIECE < row_end:
            part = tl.load(Out + (rows + cut) * WIDTH + column, column < WIDTH, 0.0)
            total = tl.maximum(total, part) if MAX else total + part
            cut += 1
        tl.store(Out + row * WIDTH + column, total, column < WIDTH)


@triton.jit(do_not_specialize=["count"])
def dots(Left, Right, Row, Col, Out, count, WIDTH: tl.constexpr, ENTRIES: tl.constexpr, COLUMNS: tl.constexpr):
    """Left[Row] . Right[Col]"""
    entry = tl.program_id(0).to(tl.int64) * ENTRIES + tl.arange(0, ENTRIES)
    live = entry < count
    row, col = tl.load(Row + entry, live, 0).to(tl.int64), tl.load(Col + entry, live, 0).to(tl.int64)
    total = tl.zeros([ENTRIES, COLUMNS], tl.float32)
    for first in range(0, WIDTH, COLUMNS):
        column = first + tl.arange(0, COLUMNS)
        inside = live[:, None] & (column < WIDTH)
        left = tl.load(Left + row[:, None] * WIDTH + column, inside, 0.0).to(tl.float32)
        total += left * tl.load(Right + col[:, None] * WIDTH + column, inside, 0.0).to(tl.float32)
    tl.store(Out + entry, tl.sum(total, 1), live)


@triton.jit
def _look_up(
    Col, Value, at, end, LongCol, LongValue, long_start, long_end, Weights,
    WIDTH: tl.constexpr, ENTRIES: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """Finds each entry of a short row in a long one by a binary search, and sums the products."""
    column = tl.arange(0, COLUMNS)
    total = tl.zeros([ENTRIES, COLUMNS], tl.float32)
    while at < end:
        entry = at + tl.arange(0, ENTRIES)
        live = entry < end
        wanted = tl.load(Col + entry, live, 0)
        place, span = long_start + tl.zeros([ENTRIES], tl.int64), long_end - long_start
        while span > 1:
            middle = place + span // 2
            place = tl.where(tl.load(LongCol + middle) <= wanted, middle, place)
            span -= span // 2
        found = live & (tl.load(LongCol + place) == wanted)
        product = found.to(tl.float32)
        if Value is not None:
            product *= tl.load(Value + entry, found, 0.0)
        if LongValue is not None:
            product *= tl.load(LongValue + place, found, 0.0)
        if Weights is None:
            total += product[:, None]
        else:
            weights = tl.load(Weights + wanted[:, None] * WIDTH + column, found[:, None] & (column < WIDTH), 0.0)
            total += product[:, None] * weights
        at += ENTRIES
    return tl.sum(total, 0)


@triton.jit
def overlap(
    RowptrA, ColA, ValueA, A, RowptrB, ColB, ValueB, B, Weights, Out,
    WIDTH: tl.constexpr, ENTRIES: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """(first[A] * second[B]) @ Weights for matrices with sorted rows. A pair costs its shorter row only."""
    pair = tl.program_id(0).to(tl.int64)
    a, b = tl.load(A + pair), tl.load(B + pair)
    a_start, a_end = tl.load(RowptrA + a), tl.load(RowptrA + a + 1)
    b_start, b_end = tl.load(RowptrB + b), tl.load(RowptrB + b + 1)
    if a_end - a_start <= b_end - b_start:
        total = _look_up(ColA, ValueA, a_start, a_end, ColB, ValueB, b_start, b_end, Weights, WIDTH, ENTRIES, COLUMNS)
    else:
        total = _look_up(ColB, ValueB, b_start, b_end, ColA, ValueA, a_start, a_end, Weights, WIDTH, ENTRIES, COLUMNS)
    column = tl.arange(0, COLUMNS)
    tl.store(Out + pair * WIDTH + column, total, column < WIDTH)


@triton.jit
def _head_places(HEADS: tl.constexpr, WIDTH: tl.constexpr, HEAD_TILE: tl.constexpr, COLUMNS: tl.constexpr):
    """The heads, the [heads, width] places within a node's row, and which of each exist: tiles are powers of two."""
    head, column = tl.arange(0, HEAD_TILE), tl.arange(0, COLUMNS)
    return head, head < HEADS, head[:, None] * WIDTH + column, (head < HEADS)[:, None] & (column < WIDTH)


@triton.jit
def _mass(score, peak, slope, Weight, entry, live):
    """[entries, heads] attention before it is normalised."""
    mass = tl.where(live, tl.exp(tl.where(score > 0, score, score * slope) - peak), 0.0)
    if Weight is not None:
        mass *= tl.load(Weight + entry, live, 0.0)
    return mass


@triton.jit(do_not_specialize=["rows", "entries"])
def attend(
    Rowptr, Owner, rows, Col, Weight, Keep, entries, X, OfSources, OfTargets, Peak, slope, Out, Mass,
    HEADS: tl.constexpr, WIDTH: tl.constexpr, ENTRIES: tl.constexpr, HEAD_TILE: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """Each destination's sum of mass * X, and of the mass. Nothing is stored for an edge."""
    program, row, at, end, writes = _piece(Rowptr, Owner, rows)
    head, is_head, place, is_place = _head_places(HEADS, WIDTH, HEAD_TILE, COLUMNS)
    of_target = tl.load(OfTargets + row * HEADS + head, is_head, 0.0)
    peak = tl.load(Peak + row * HEADS + head, is_head, 0.0)
    total = tl.zeros([ENTRIES, HEAD_TILE, COLUMNS], tl.float32)
    total_mass = tl.zeros([ENTRIES, HEAD_TILE], tl.float32)
    while at < end:
        entry = (at + tl.arange(0, ENTRIES))[:, None]
        live = entry < end
        source = tl.load(Col + entry, live, 0).to(tl.int64)
        score = tl.load(OfSources + source * HEADS + head, live & is_head, 0.0) + of_target
        mass = _mass(score, peak, slope, Weight, entry, live)
        total_mass += mass
        if Keep is not None:
            mass *= tl.load(Keep + head.to(tl.int64) * entries + entry, live & is_head, 0.0)
        x = tl.load(X + source[:, :, None] * (HEADS * WIDTH) + place, live[:, :, None] & is_place, 0.0)
        total += mass[:, :, None] * x.to(tl.float32)
        at += ENTRIES
    if writes:
        tl.store(Out + program * (HEADS * WIDTH) + place, tl.sum(total, 0), is_place)
        tl.store(Mass + program * HEADS + head, tl.sum(total_mass, 0), is_head)


@triton.jit(do_not_specialize=["rows", "entries"])
def attend_backward(
    Rowptr, Owner, rows, Col, Order, Weight, Keep, entries, X, OfSources, OfTargets, Peak, slope, Grad, Level,
    ForX, ForSources, ForScores,
    HEADS: tl.constexpr, WIDTH: tl.constexpr, ENTRIES: tl.constexpr, HEAD_TILE: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """Runs over the transposed edges, so a row is a source. Order gives each entry's place in the forward pass.

    Grad is already divided by its destination's mass, and Level is Grad . output.
    """
    program, row, at, end, writes = _piece(Rowptr, Owner, rows)
    head, is_head, place, is_place = _head_places(HEADS, WIDTH, HEAD_TILE, COLUMNS)
    of_source = tl.load(OfSources + row * HEADS + head, is_head, 0.0)
    x = tl.load(X + row * (HEADS * WIDTH) + place, is_place, 0.0).to(tl.float32)
    for_x = tl.zeros([ENTRIES, HEAD_TILE, COLUMNS], tl.float32)
    for_source = tl.zeros([ENTRIES, HEAD_TILE], tl.float32)
    while at < end:
        entry = (at + tl.arange(0, ENTRIES))[:, None]
        live = entry < end
        target, edge = tl.load(Col + entry, live, 0).to(tl.int64), tl.load(Order + entry, live, 0)
        score = tl.load(OfTargets + target * HEADS + head, live & is_head, 0.0) + of_source
        mass = _mass(score, tl.load(Peak + target * HEADS + head, live & is_head, 0.0), slope, Weight, edge, live)
        kept = mass
        if Keep is not None:
            kept = mass * tl.load(Keep + head.to(tl.int64) * entries + edge, live & is_head, 0.0)
        grad = tl.load(Grad + target[:, :, None] * (HEADS * WIDTH) + place, live[:, :, None] & is_place, 0.0)
        grad = grad.to(tl.float32)
        level = tl.load(Level + target * HEADS + head, live & is_head, 0.0)
        for_score = tl.where(score > 0, 1.0, slope) * (kept * tl.sum(grad * x, 2) - mass * level)
        tl.store(ForScores + edge * HEADS + head, for_score, live & is_head)
        for_source += for_score
        for_x += kept[:, :, None] * grad
        at += ENTRIES
    if writes:
        tl.store(ForX + program * (HEADS * WIDTH) + place, tl.sum(for_x, 0), is_place)
        tl.store(ForSources + program * HEADS + head, tl.sum(for_source, 0), is_head)
