"""Where the table starts in a text file and what separates its cells, judged from the first lines."""

import csv
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

SPACES = " "
COLONS = "::"  # as in MovieLens
COMMENT = r"\s*([#%](\s|$)|##|%%|%MatrixMarket|```)"  # "#python" may be an id
_DELIMITERS = "\t;,|"  # rarest in running text first: that one wins a tie
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE)
_COUNTS = re.compile(r"(p \w+ )?\d+([\s,;]+\d+){0,3}")  # as in `60 240`, or DIMACS's `p edge 60 240`
_MAX_PREAMBLE = 30


@dataclass
class Dialect:
    delimiter: str
    skip: int  # lines above the table
    rows: list[list[str]]  # the first rows of the table
    title: str  # the first line above the table that is not a comment
    commented: bool  # the file opens with comments, so later lines that start with # are comments too
    loose_quotes: bool  # spaces stand between a delimiter and a quote, which Arrow does not allow
    counts: list[int]  # a line of counts above the table, one of which must be its number of rows


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def names_a_column(row: list[str], names: Collection[str]) -> bool:
    return any(cell.lower() in names for cell in row)


def heads_numbers(rows: list[list[str]]) -> bool:
    """Whether the first row has a word above a column of numbers."""
    for place, cell in enumerate(rows[0]):
        below = [row[place] for row in rows[1:] if place < len(row) and row[place]]
        if cell and not is_number(cell) and 5 * sum(map(is_number, below)) >= 4 * len(below) > 0:
            return True
    return False


def find_dialect(
    lines: list[str], names: Collection[str], min_width: int, delimiter: str | None = None
) -> Dialect | None:
    """None if there is no table. `names` are lower-case column names that mark a header."""
    commented = bool(lines) and lines[0].startswith(("#", "%", "```"))
    lines = [_uncomment(line, names) for line in lines]
    if any(line.startswith("p ") and _COUNTS.fullmatch(line.strip()) for line in lines):  # DIMACS comments with a c
        lines = ["\n" if re.match(r"c\s", line) else line for line in lines]
    told = re.fullmatch(r'"?sep=(.)"?\s*', lines[0], re.IGNORECASE) if lines else None
    if told:
        lines[0] = "\n"
    delimiter = told[1] if told else delimiter or _delimiter(lines, names, min_width)
    numbered = _split(lines, delimiter)
    if not numbered:
        return None
    counted = _opens_with_counts(lines, numbered)
    start = 1 if counted else _start(numbered, names)
    skip = numbered[start][0]
    title = lines[numbered[0][0]].strip() if start else ""
    counts = [int(number) for number in re.findall(r"\d+", title)] if counted else []
    body = "".join(lines[skip:])
    padded = r'(^|\s)"' if delimiter == SPACES else re.escape(delimiter) + r' +"[^"]'
    rows = [row for _, row in numbered[start:]]
    loose = delimiter != COLONS and bool(re.search(padded, body))
    return Dialect(delimiter, skip, rows, title.rstrip(delimiter), commented and skip > 0, loose, counts)


def _opens_with_counts(lines: list[str], numbered: list[tuple[int, list[str]]]) -> bool:
    """Whether the first row is whole numbers, and too few or too many of them to be a row of the table."""
    (line, row), below = numbered[0], [row for _, row in numbered[1:]]
    if len(below) < 3 or not _COUNTS.fullmatch(lines[line].strip()):
        return False
    return len(row) != _usual_width(below)[0] or row[0] == "p"


def _uncomment(line: str, names: Collection[str]) -> str:
    """Blanks a comment, unless it is a header such as "# source,target"."""
    if not re.match(COMMENT, line):
        return line
    rest = line.lstrip("#% ")
    cells = [cell.strip() for cell in re.split("[,;\t]", rest)]
    is_header = len(cells) > 1 and names_a_column(cells, names) and not any(" " in cell for cell in cells)
    return rest if is_header else "\n"


def _split(lines: list[str], delimiter: str) -> list[tuple[int, list[str]]]:
    """The rows that hold anything, each with the index of its first line."""
    if delimiter == COLONS:
        return [(place, line.strip().split(COLONS)) for place, line in enumerate(lines) if line.strip()]
    if delimiter == SPACES:
        lines = [" ".join(line.split()) for line in lines]
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows, line = [], 0
    for row in reader:
        if any(cells := [cell.strip() for cell in row]):
            rows.append((line, cells))
        line = reader.line_num
    return rows


def _usual_width(rows: list[list[str]]) -> tuple[int, int]:
    """The most common number of cells, and the number of rows that have it."""
    return max(Counter(map(len, rows)).items(), key=lambda item: (item[1], item[0]), default=(1, 0))


def _delimiter(lines: list[str], names: Collection[str], min_width: int) -> str:
    if lines and all(re.match(r"\d+::", line) for line in lines[1:] if line.strip()) and COLONS in lines[0]:
        return COLONS
    split = {mark: [row for _, row in _split(lines, mark)] for mark in _DELIMITERS + SPACES}

    def score(mark: str) -> tuple[bool, float]:
        wide = [row for row in split[mark] if len(row) > 1]
        width, count = _usual_width(wide)
        named = any(names_a_column(row, names) and len(row) == width for row in wide[:_MAX_PREAMBLE])
        return named, count / max(len(split[mark]), 1)

    best = max(_DELIMITERS, key=score)
    named, share = score(best)
    spaced = split[SPACES]
    all_numbers = min_width > 1 and all(is_number(cell) for row in spaced for cell in row)
    if best == "\t" and score(SPACES)[1] == 1 and (share < 1 or all_numbers and len(spaced[0]) > len(split[best][0])):
        return SPACES  # an edge list with tabs and spaces mixed
    if named or share >= 0.5:
        return best
    if min_width > 1 and score(SPACES)[1] >= 0.5 or score(SPACES)[1] == 1 and _is_coded(spaced, names):
        return SPACES
    return best if share and min_width > 1 else ","


def _is_coded(rows: list[list[str]], names: Collection[str]) -> bool:
    """Tells a table with spaces between its cells from one column of names such as "New York"."""
    return len(rows) > 1 and len(rows[0]) > 1 and (names_a_column(rows[0], names) or any(map(is_number, rows[-1])))


def _start(numbered: list[tuple[int, list[str]]], names: Collection[str]) -> int:
    """The index of the header, or of the first row if there is none. Titles and notes lie above it."""
    rows = [row for _, row in numbered]
    width = _usual_width(rows)[0]
    used = [place for place in range(width) if any(len(row) == width and row[place] for row in rows)]
    # A pandas index has no name, so the first cell may be blank.
    full = [len(row) == width and all(row[place] for place in used if place) for row in rows]
    for index, row in enumerate(rows[:_MAX_PREAMBLE]):
        after_gap = index > 0 and numbered[index][0] > numbered[index - 1][0] + 1
        # Below a full row, one cell that reads "id" may be data: the code for Indonesian, say.
        plain = row[0].lower() in names or sum(cell.lower() in names for cell in row) > 1
        could_start = not any(full[:index]) or after_gap and plain and not any(map(is_number, row))
        fits = len(row) == width or not _has_header(rows[index + 1 :], names)
        if could_start and fits and names_a_column(row, names):
            return index
    first = full.index(True) if any(full[:_MAX_PREAMBLE]) else 0
    if first and heads_numbers(rows[first:]):
        return first
    # With no clear header below, a row of several cells may be data, and must not vanish as a title.
    titles = 0
    while titles < first and (sum(map(bool, rows[titles])) == 1 or rows[titles][0].startswith("#")):
        titles += 1
    return 0 if any(all(map(is_number, re.split(r"[\s,;|]+", row[0]))) for row in rows[:titles]) else titles


def _has_header(rows: list[list[str]], names: Collection[str]) -> bool:
    return any(names_a_column(row, names) for row in rows[:_MAX_PREAMBLE])
