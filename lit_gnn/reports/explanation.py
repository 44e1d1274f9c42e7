"""An attribution as tables, a picture of the neighbourhood and a page."""

from functools import cached_property
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from lit_gnn.data.keys import find
from lit_gnn.data.problems.labels.targets import blank, labelled
from lit_gnn.inference.columns import name_labels
from lit_gnn.objectives import Classification
from lit_gnn.reports import terminal
from lit_gnn.reports.attribution import Attribution
from lit_gnn.reports.page import PageTable, draw, shorten, write_page
from lit_gnn.reports.verdict import LINK_SCORES

LISTED, DRAWN = 10, 24


class Explanation:
    def __init__(self, attribution: Attribution, subject: str) -> None:
        self.attribution, self.subject, self.problem = attribution, subject, attribution.problem
        self.effects, self.layout = attribution.neighbours(), self.problem.prepared.layout
        near = torch.cat([attribution.nodes, torch.tensor(list(self.effects), dtype=torch.int64)]).unique()
        into, count = attribution.edges.rows(near)[0], self.layout.num_nodes
        self.edges = csr_array((np.ones(len(into.col)), (near[into.row].numpy(), into.col.numpy())), (count, count))
        self.hops, self.before, _ = dijkstra(self.edges, False, attribution.own.numpy(), True, True, min_only=True)

    @cached_property
    def summary(self) -> list[str]:
        objective, out, label = self.attribution.model.objective, self.attribution.out, self.attribution.label
        if not isinstance(objective, Classification):
            target, number = objective.target.columns(objective.decide(out))[0]
            return [f"Prediction for {self.subject}: {float(number):.4f}.", f"Effects are in units of {target.name}."]
        chance, name = float(objective.probabilities(out)[0, label]), objective.target.classes[label]
        unit = f"Effects are in log-odds: a positive one speaks for '{name}'."
        if not self.problem.has_labels:
            return [f"Score for {self.subject}: {chance:.4f}.", LINK_SCORES, unit]
        said = name_labels(objective, objective.decide(out))[0].as_py() or "no label"
        return [f"Prediction for {self.subject}: {said}. The probability of '{name}' is {chance:.4f}.", unit]

    def _name(self, node: int) -> str:
        names = self.layout.name_nodes(torch.tensor([node]))
        types = names.get(self.layout.type_column)
        return str(names["id"][0]) if types is None else f"{names['id'][0]} ({types[0]})"

    def _node_table(self) -> PageTable:
        nodes, problem = list(self.effects)[:LISTED], self.problem
        columns: dict[str, list[Any]] = {"node": list(map(self._name, nodes))}
        if problem.level != "graphs":
            columns["hops"] = [int(hops) if np.isfinite(hops) else None for hops in self.hops[nodes]]
        if problem.level == "nodes" and nodes and problem.prepared.time_names is None:
            items = find(torch.tensor(nodes), problem.prepared.query)
            y = torch.cat([problem.prepared.y, blank(problem.prepared.target, 1)])[items]
            known = iter(name_labels(self.attribution.model.objective, y[labelled(y)]).to_pylist())
            if labelled(y).any():
                columns["label"] = [next(known) if has else None for has in labelled(y)]
        columns["effect"] = [self.effects[node] for node in nodes]
        caption = f"How much lower the prediction is without each node, of {len(self.effects)} that were tried."
        if problem.history_names:
            caption += " History features still count it: see Columns."
        title = "Nodes" if problem.level == "graphs" else "Neighbours"
        return PageTable.of(title, caption if nodes else "No other node reaches this prediction.", columns)

    def _column_table(self) -> PageTable:
        effects = dict(list(self.attribution.columns().items())[:LISTED])
        columns: dict[str, list[Any]] = {"column": list(effects)}
        columns["effect"] = [one.own + one.others for one in effects.values()]
        if self.problem.level != "graphs":
            columns["its own"] = [one.own for one in effects.values()]
            columns["in neighbours"] = [one.others for one in effects.values()]
        strongest = [None if one.strongest[1] == name else one.strongest[1] for name, one in effects.items()]
        if any(strongest):
            columns["strongest feature"] = strongest
        caption = "Integrated gradients, against inputs of zero: a table's usual numbers, and no category or word."
        return PageTable.of("Columns", caption, columns)

    @cached_property
    def tables(self) -> list[PageTable]:
        return [self._node_table(), self._column_table()]

    def lines(self) -> list[str]:
        lines = list(self.summary)
        for table in self.tables:
            rows = [["" if value is None else value for value in row] for row in table.rows]
            lines += ["", f"{table.title}. {table.caption}", *(terminal.table([table.columns, *rows]) if rows else [])]
        return lines

    def _drawn(self) -> list[int]:
        """The item, the strongest nodes, and those that join them to it."""
        strongest, own = list(self.effects)[:DRAWN], self.attribution.own.tolist()
        if self.problem.level == "graphs":
            return own if len(own) <= 4 * DRAWN else strongest
        nodes = own + strongest
        for node in nodes:
            if (step := int(self.before[node])) >= 0 and step not in nodes:
                nodes.append(step)
        return nodes

    def _paint(self, axes: Any) -> str:
        nodes, whole = self._drawn(), self.problem.level == "graphs"
        graph = nx.from_scipy_sparse_array(self.edges[nodes][:, nodes])
        graph.remove_edges_from(list(nx.selfloop_edges(graph)))
        own = [] if whole else list(range(len(self.attribution.own)))
        lengths = dict(nx.shortest_path_length(graph))
        apart = 1 + max((max(row.values()) for row in lengths.values()), default=0)  # for nodes that no path joins
        distances = {node: dict.fromkeys(graph, apart) | row for node, row in lengths.items()}
        places = nx.kamada_kawai_layout(graph, distances) if len(nodes) > 1 else {0: (0, 0)}
        x, y = np.reshape([places[node] for node in graph], (-1, 2)).T
        nx.draw_networkx_edges(graph, places, ax=axes, edge_color="0.8", arrows=False)
        effects = np.array([self.effects.get(node, 0.0) for node in nodes])
        top = abs(effects).max(initial=1e-9)
        colours = {"cmap": "RdBu", "vmin": -top, "vmax": top, "edgecolors": "0.5", "linewidths": 0.6}
        dots = axes.scatter(x, y, 70 + 260 * abs(effects) / top, effects, zorder=2, **colours)
        axes.plot(x[own], y[own], "ks--", markersize=14, markerfacecolor="gold", linewidth=1, zorder=3)
        for place in {*own, *abs(effects).argsort()[-LISTED:].tolist()}:
            text = {"xytext": (0, 11), "textcoords": "offset points", "ha": "center", "fontsize": 8}
            axes.annotate(shorten(self._name(nodes[place]), 20), places[place], **text)
        axes.figure.set_size_inches(7.5, 5)
        axes.figure.subplots_adjust(left=0.03, bottom=0.03, right=0.98)
        axes.figure.colorbar(dots, label="effect", shrink=0.6)
        axes.margins(0.1)
        axes.set_axis_off()
        squares = " Squares mark what is explained." if own else ""
        return f"Blue nodes raise the prediction and red ones lower it.{squares}"

    def write(self, path: Path) -> None:
        plot = draw("The graph" if self.problem.level == "graphs" else "The neighbourhood", self._paint)
        title = f"What drove the prediction for {self.subject}"
        write_page(
            path, "explanation.html", title=title, alerts=[], summary=self.summary, plot=plot, tables=self.tables
        )
