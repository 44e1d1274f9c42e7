"""From a raw graph to a split and encoded one: by fitting, or as a checkpoint's run did."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from lit_gnn.data.edges import adjacency, every_row, merge_repeats
from lit_gnn.data.encoding import TableEncoder
from lit_gnn.data.graph import STAGES, TRAIN, UNUSED, Graph, Items
from lit_gnn.data.keys import Texts
from lit_gnn.data.past.amounts import amounts_of
from lit_gnn.data.past.clock import with_times
from lit_gnn.data.prepared import Layout, Prepared
from lit_gnn.data.preprocessor import Preprocessor, TrainingRows
from lit_gnn.data.problems.inputs import views
from lit_gnn.data.problems.labels import targets
from lit_gnn.data.problems.preparing import continuing, exposure, state
from lit_gnn.data.problems.preparing.later_columns import leave_out_late_dates
from lit_gnn.data.problems.splitting import in_time, record
from lit_gnn.data.problems.splitting.splits import Parts
from lit_gnn.errors import UserError
from lit_gnn.schema import Target

if TYPE_CHECKING:
    from lit_gnn.data.problems.definition import Definition


@dataclass
class Subject:
    """A problem's items before the split. Items with one key stay together."""

    query: Tensor
    keys: Tensor
    y: Tensor
    target: Target
    labelled: Tensor
    given: Tensor | None  # the data's own split
    time: Tensor | None
    is_nodes: bool = False  # see Prepared.items_are_nodes
    time_names: Texts | None = None


@dataclass
class _Read:
    """A graph of our own to take columns from, with its edges merged and its items found."""

    graph: Graph
    layout: Layout
    edge_of_row: Tensor | None  # where any rows merged
    subject: Subject
    kind: str  # of the split


def fit(problem: "Definition") -> Prepared:
    if problem.graph.absent:
        raise UserError(problem.graph.absent[0])
    drawn = _split_kind(problem)
    read = _read(problem, "time" if problem.keeps_to_the_past(drawn) else drawn)
    subject, parts = read.subject, _new_parts(problem, read, drawn)
    if (earlier := continuing.earlier_run(problem, subject.target)) is not None:
        continuing.take_target(subject, earlier)
        read.graph.notes += continuing.keep_parts(problem, subject, parts, earlier)
    if read.kind == "time":
        assert subject.time is not None
        leave_out_late_dates(read.graph, subject.query, subject.time)
        _order_parts(problem, read, parts, drawn)
    elif problem.is_timed(problem.graph):
        read.graph.notes.append(f"A {drawn} split of {problem.level} puts their times aside: each may see later ones.")
    problem.finish_labels(subject, read.layout, parts)
    _check_filled(problem, parts, subject)
    if problem.has_labels:
        summarise = targets.summarise if earlier is None else continuing.with_new_range
        subject.target = summarise(subject.target, subject.y[parts.items("train")])
    data = _encode(problem, read, parts, _fit_preprocessor(problem, read, parts), {})
    data.learnt = problem.learn(data)
    if data.time is not None:
        problem.timed_inputs(data).learn()
    if (pretrained := problem.request.pretrained) is not None:
        edges = problem.edges_seen(data.layout, data.query, parts, "train")
        edges = parts.part == TRAIN if problem.level == "edges" else edges
        exposure.check(pretrained["exposures"], data, problem.level, problem.label_name(data.target), edges)
    return data


def restore(problem: "Definition", stored: dict[str, Any]) -> Prepared:
    """Nothing is fitted: the split and the encoders are the checkpoint's."""
    read = _read(problem, stored["record"]["kind"])
    if stored["shape"] != read.layout.shape():
        raise UserError(
            "This data is not directed, weighted and typed as the checkpoint's was, whose node types are "
            f"{', '.join(stored['shape']['types'])}. Train again."
        )
    notes = read.graph.notes if read.layout.compounds is None else []  # new molecules are the usual case
    parts = state.recalled_parts(stored, read.subject, problem.level, notes)
    parts.time = read.subject.time if read.kind == "time" and problem.has_labels else None
    problem.finish_labels(read.subject, read.layout, parts)
    preprocessor = Preprocessor.from_state(stored["preprocessor"], problem.features.text_model)
    if not read.graph.compared:
        read.graph.notes += preprocessor.changed_columns(read.graph)
    return _encode(problem, read, parts, preprocessor, stored["learnt"])


def _split_kind(problem: "Definition") -> str:
    split, given = problem.split, problem.has_own_split(problem.graph)
    if split.obeys_run:
        split, given = split.of_run(record.read_kind(str(split.file))), True
    if split.kind != "folds" and not split.file and problem.graph.folds:
        split = replace(split, fold=0)  # it has picked a column of the masks already
    kind = split.resolve(problem.split_kinds, problem.level, given, problem.is_timed(problem.graph))
    if problem.label_delay is not None and not problem.keeps_to_the_past(kind):
        raise UserError("--data.label_delay needs items with a time. Name its column with --data.source.time.")
    own_parts = given and not (split.has_shares or split.has_dates or problem.split.obeys_run)
    return "public" if kind == "time" and own_parts else kind


def _read(problem: "Definition", kind: str) -> _Read:
    graph = replace(problem.graph, notes=list(problem.graph.notes), types=list(map(replace, problem.graph.types)))
    edges, edge_of_row = (
        (every_row(graph), None) if problem.keeps_every_row(kind) else merge_repeats(graph, problem.device)
    )
    if merged := graph.edge_index.size(1) - edges.index.size(1):
        how = "repeat or reverse" if graph.relations[0].symmetric else "repeat"
        graph.notes.append(f"{merged:,} edge rows {how} another, and were merged with it.")
    if problem.label_inputs and kind == "inductive":
        graph.notes.append("No label is an input: under an inductive split, held-out parts have none to read.")
    layout = Layout.of(graph, edges)
    if kind == "time" and not problem.is_timed(graph):
        raise UserError("This split is by time, so the tables need their time column.")
    layout = with_times(layout) if kind == "time" else layout
    subject = problem.subject(graph, layout, kind)
    subject.time = subject.time if kind == "time" else None
    return _Read(graph, layout, edge_of_row, subject, kind)


def _order_parts(problem: "Definition", read: _Read, parts: Parts, drawn: str) -> None:
    """Makes parts that were `drawn` in any way into a time split's."""
    time, notes = read.subject.time, read.graph.notes
    assert time is not None
    parts.kind, parts.time = "time", time if problem.has_labels else None  # links have a view for each slice
    ordered = in_time.in_order(parts, time)
    if drawn != "time":
        how = "the data's own" if drawn in ("public", "full") else f"drawn as for a {drawn} split"
        notes.append(f"The parts are {how}, and each item sees only its own past.")
    if not ordered and not problem.has_labels:
        raise UserError(
            "The split's parts overlap in time, so training would hold links from after held-out ones. Split by time "
            "with --data.split.test 0.1 --data.split.kind time, or put the times aside with --data.split.kind public."
        )
    late = in_time.known_too_late(parts, time, problem.delay(read.layout) or 0.0)
    if ordered and late.any():
        parts.scored = parts.scored & ~late
        notes.append(f"{int(late.sum()):,} labels are known only after the next part begins, and are not scored.")


def _new_parts(problem: "Definition", read: _Read, kind: str) -> Parts:
    subject, given, level = read.subject, read.subject.given, problem.level
    if problem.split.obeys_run:
        table, keys = problem.file_keys(read.layout, read.kind)
        parts = record.obey(str(problem.split.file), kind, table, keys, subject.keys, subject.labelled)
    elif subject.labelled.any():
        parts = problem.assign(subject, read.layout, kind)
    else:
        raise UserError(f"There are no {level} to learn from.")
    if given is not None and len(moved := given[(given != UNUSED) & (given != parts.part) & parts.scored]):
        drawn = f"The data's own split lacks a labelled val or test part: {len(moved):,} training {level} fill it."
        read.graph.notes.append(drawn if (moved == TRAIN).all() else f"This {kind} split replaces the data's own.")
    return parts


def _check_filled(problem: "Definition", parts: Parts, subject: Subject) -> None:
    for stage in STAGES:
        if not len(parts.items(stage)):
            raise UserError(
                f"The {parts.kind} split of {int(subject.labelled.sum()):,} {problem.level} leaves the {stage} part "
                "empty. Change --data.split.val, .test or .kind, or the split column."
                + (" Or shorten --data.label_delay." if problem.label_delay else "")
            )


def _fit_preprocessor(problem: "Definition", read: _Read, parts: Parts) -> Preprocessor:
    graphs = parts.part == TRAIN if problem.level == "graphs" else None
    if (pretrained := problem.request.pretrained) is not None:  # its first layer expects its own features
        theirs = Preprocessor.from_state(pretrained["preprocessor"], problem.features.text_model)
        theirs = replace(theirs, graphs=None, id_columns=read.graph.id_columns)
        used = [name.lower() for _, table in theirs.tables() for name in table.used_columns()]
        if leaks := [name for name in problem.target_names if name.lower() in used]:
            raise UserError(
                f"The pretrained encoder read the target '{leaks[0]}' as a feature. Pretrain with "
                f"--data.source.ignore '[{leaks[0]}]'."
            )
        if pretrained["shape"]["types"] != read.layout.types:
            raise UserError(f"The pretrained encoder needs the node types {', '.join(pretrained['shape']['types'])}.")
        return theirs if graphs is None else replace(theirs, graphs=TableEncoder.fit(read.graph.graphs, graphs))
    nodes = problem.nodes_seen(read.layout, read.subject.query, parts, "train")
    edges = problem.edges_seen(read.layout, read.subject.query, parts, "train")
    if edges is not None and read.edge_of_row is not None:
        edges = edges[read.edge_of_row]
    recurring = problem.level == "edges" and parts.kind == "time"
    seen = TrainingRows(nodes, edges, graphs, meets_scored_nodes=graphs is None and (nodes is None or recurring))
    return Preprocessor.fit(
        read.graph, read.layout.node_keys, seen, problem.feature_options(read.subject.target), bool(problem.transforms)
    )


def _encode(
    problem: "Definition", read: _Read, parts: Parts, preprocessor: Preprocessor, learnt: dict[str, Any]
) -> Prepared:
    graph, layout, subject = read.graph, read.layout, read.subject
    x = preprocessor.node_features(graph, layout.node_keys)
    edge_x = preprocessor.edges.transform_densely(graph.edges, graph.edge_index.size(1))
    if edge_x is not None and read.edge_of_row is not None:
        index = read.edge_of_row.unsqueeze(1).expand_as(edge_x)
        zeros = edge_x.new_zeros(layout.num_edges, edge_x.size(1))
        edge_x = zeros.scatter_reduce(0, index, edge_x, "mean", include_self=False)
    graphs = preprocessor.graphs
    graph_x = None if graphs is None else graphs.transform_densely(graph.graphs, len(subject.keys))
    named = graph.attributes
    if named.edges and read.edge_of_row is not None:  # a merged edge has its first row's
        rows = torch.arange(len(read.edge_of_row))
        named = named.take(
            "edges", rows[: layout.num_edges].scatter_reduce(0, read.edge_of_row, rows, "amin", include_self=False)
        )
    amounts = [] if parts.time is None else _amounts(graph, preprocessor)
    graph.types, graph.edges = [], Items()
    problem.forget_source()

    both_ways = problem.features.both_ways
    hides_edges = any(problem.edges_seen(layout, subject.query, parts, stage) is not None for stage in STAGES)
    has_channels = bool(views.channel_table(layout, preprocessor.typed, both_ways).any())
    traced = hides_edges or has_channels or layout.edges.weight is not None or edge_x is not None
    traced |= bool(named.edges)
    index = layout.edges.index if parts.time is None else layout.edges.index[:, :0]  # timed items have no shared view
    senders, edge_of_entry = adjacency(
        index, layout.num_nodes, both_ways or not layout.directed, traced, problem.device
    )
    items = subject.query, subject.keys, subject.y, parts, subject.target
    features = preprocessor, x, edge_x, graph_x
    data = Prepared(layout, *items, *features, senders, edge_of_entry, learnt, graph.notes, named)
    return replace(data, items_are_nodes=subject.is_nodes, amounts=amounts, time_names=subject.time_names)


def _amounts(graph: Graph, preprocessor: Preprocessor) -> list[tuple[list[str], Tensor]]:
    encoders = {place: encoder for encoder in preprocessor.nodes for place in encoder.types}
    prefixes = [f"{encoders[place].name}." if encoders[place].name else "" for place in range(len(graph.types))]
    found = [
        amounts_of(encoders[place].table, one.items, one.count, prefixes[place])
        for place, one in enumerate(graph.types)
    ]
    return [*found, amounts_of(preprocessor.edges, graph.edges, graph.edge_index.size(1))]
