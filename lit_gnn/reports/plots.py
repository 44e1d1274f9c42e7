"""The report's plots. Each paints one Axes and returns its caption."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from matplotlib.ticker import EngFormatter, MaxNLocator
from sklearn import metrics
from torch import Tensor

from lit_gnn.baselines.contenders import sample
from lit_gnn.reports.findings import MAPPED, Findings
from lit_gnn.reports.page import shorten

CURVES, NAMED, COLOURED = 8, 20, 9
GUIDE = {"color": "0.6", "linestyle": ":", "linewidth": 1}


def _legend(axes: Any, names: list[str], **options: Any) -> None:
    """Beside the plot, where it hides nothing."""
    axes.figure.subplots_adjust(right=0.68, left=0.13)
    lines, names = axes.lines[: len(names)], [shorten(name, 17) for name in names]
    axes.legend(lines, names, loc="upper left", bbox_to_anchor=(1, 1), handlelength=1, **options)


def _history(axes: Any, found: Findings, names: list[str]) -> None:
    for name in names:
        epochs, values = zip(*((row["epoch"], row[name]) for row in found.history if name in row), strict=True)
        style = {"color": "C0" if name.startswith("train") else "C1", "marker": "." if len(epochs) < 20 else ""}
        axes.plot(epochs, values, label=name, **style)
    axes.axvline(found.results["best_epoch"], label="best epoch", **GUIDE)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    axes.set_xlabel("epoch")
    axes.legend()


def losses(found: Findings, axes: Any) -> str:
    _history(axes, found, ["train/loss", "val/loss"])
    return "A validation loss that rises while the training loss falls means that the model is memorising."


def monitored(found: Findings, axes: Any) -> str:
    _history(axes, found, [f"val/{found.model.monitor}"])
    return f"The weights of epoch {found.results['best_epoch']} were kept and tested."


def _rankings(found: Findings) -> tuple[dict[str, tuple[Tensor, Tensor]], str]:
    """The truth and the scores of each curve, and what the curves are."""
    y, target = found.y[found.some], found.target
    if target.objective == "binary":
        curves = {name: (y == target.positive, one.out[found.some, 0]) for name, one in found.contenders.items()}
        return curves, f"Finding '{target.classes[target.positive]}'."
    truth = y if y.dim() == 2 else (y.unsqueeze(1) == torch.arange(len(target.classes))).float()
    curves = {}
    for column in truth.nansum(0).argsort(descending=True, stable=True)[:CURVES].tolist():
        known = ~truth[:, column].isnan()
        curves[target.classes[column]] = truth[known, column] == 1, found.chances[known, column]
    which = "Each class" if len(target.classes) <= CURVES else f"Each of the {CURVES} most common classes"
    return curves, f"{which} against the rest."


def _curves(found: Findings, axes: Any, curve: Callable[..., Any], **style: Any) -> str:
    curves, caption = _rankings(found)
    curves = {name: pair for name, pair in curves.items() if 0 < pair[0].sum() < len(pair[0])}
    for truth, scores in curves.values():
        axes.plot(*curve(truth.numpy(), scores.numpy()), linewidth=1.3, **style)
    _legend(axes, list(curves))
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    return caption


def roc(found: Findings, axes: Any) -> str:
    caption = _curves(found, axes, lambda *pair: metrics.roc_curve(*pair)[:2])
    axes.plot([0, 1], [0, 1], **GUIDE)
    axes.set(xlabel="false positive rate", ylabel="true positive rate")
    return f"{caption} The diagonal is chance."


def precision_recall(found: Findings, axes: Any) -> str:
    axes.set(xlabel="recall", ylabel="precision")
    return _curves(found, axes, lambda *pair: metrics.precision_recall_curve(*pair)[1::-1], drawstyle="steps-post")


def confusion(found: Findings, axes: Any) -> str:
    counts, classes = found.confusion.numpy(), found.target.classes
    order = np.argsort(-counts.sum(1), kind="stable") if len(classes) > NAMED else np.arange(len(classes))
    counts = counts[order][:, order]
    shares = counts / counts.sum(1, keepdims=True).clip(min=1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="none")
    axes.set(xlabel="predicted", ylabel="true")
    caption = "Darker cells hold more of their row's test items."
    if len(classes) > NAMED:
        return f"{caption} The {len(classes)} classes run from the most common to the rarest, as in the table below."
    names, places = [shorten(name, 14) for name in classes], range(len(classes))
    slanted = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if max(map(len, names)) > 2 else {}
    axes.set_xticks(places, names, fontsize=7.5, **slanted)
    axes.set_yticks(places, names, fontsize=7.5)
    axes.figure.subplots_adjust(left=0.25, bottom=0.3 if slanted else 0.14)
    for (row, column), count in np.ndenumerate(counts) if len(classes) <= 10 else ():
        colour = "white" if shares[row, column] > 0.55 else "black"
        text = f"{count / 1000:.0f}k" if count >= 10_000 else str(count or "")
        axes.text(column, row, text, ha="center", va="center", fontsize=7, color=colour)
    return caption


def predicted_against_true(found: Findings, axes: Any) -> str:
    rows, knee = sample(len(found.y), MAPPED), found.target.knee
    if numbers := found.target.numbers[:COLOURED]:
        scaled = [found.target.scale(values[rows])[:, : len(numbers)].numpy() for values in (found.y, found.predicted)]
        axes.plot(*scaled, ".", alpha=0.35, markeredgewidth=0)
        _legend(axes, [one.name for one in numbers], markerscale=2)
        axes.axline((0, 0), slope=1, **GUIDE)
        axes.set(xlabel="true, standardised", ylabel="predicted, standardised")
        return f"{len(rows):,} test items. A perfect model puts them all on the dotted line."
    true, predicted = found.y[rows].numpy(), found.predicted[rows].numpy()
    axes.plot(true, predicted, ".", alpha=0.35, markeredgewidth=0)
    axes.plot(*[[true.min(), true.max()]] * 2, **GUIDE)
    if knee is not None:
        straight, short = 10 ** np.floor(np.log10(knee)), EngFormatter()
        for axis, rescale in ((axes.xaxis, axes.set_xscale), (axes.yaxis, axes.set_yscale)):
            rescale("symlog", linthresh=straight)
            axis.set_major_formatter(lambda value, _: "" if 0 < abs(value) < 0.9 * straight else short(value))
    axes.set(xlabel=f"true {shorten(found.target.name, 40)}", ylabel="predicted")
    return f"{len(rows):,} test items. A perfect model puts them all on the dotted line."


def calibration(found: Findings, axes: Any) -> str:
    y, target = found.y[found.some], found.target
    if target.objective == "multiclass":
        chance, right = found.chances.amax(1), found.predicted[found.some] == y
    elif target.objective == "binary":
        chance, right = found.chances[:, target.positive], y == target.positive
    else:
        chance, right = found.chances[~y.isnan()], y[~y.isnan()] == 1
    groups = chance.argsort().tensor_split(int(np.clip(len(chance) // 30, 1, 10)))
    axes.plot(*([float(values[group].double().mean()) for group in groups] for values in (chance, right)), "o-")
    axes.plot([0, 1], [0, 1], **GUIDE)
    axes.set(xlabel="predicted probability" if found.problem.has_labels else "score", ylabel="share that came true")
    if not found.problem.has_labels:
        return "Among the test edges and their sampled negatives only. Among all pairs, far fewer come true."
    return (
        f"Groups of equal size, after a temperature of {found.results['temperature']:.2f} that was fitted on "
        "validation data. On the dotted line, probabilities mean what they say."
    )


def _bands(values: Tensor, count: int) -> list[tuple[str, Tensor]]:
    """Up to `count` named ranges that hold about equally many of the values, with their masks."""
    cuts = values.sort().values[torch.arange(1, count) * len(values) // count].unique()
    band = torch.bucketize(values, cuts, right=True)
    masks = [band == number for number in band.unique()]
    ends = [values[mask].aminmax() for mask in masks]
    names = [dict.fromkeys(format(end.item(), ".0f" if abs(end) >= 100 else ".3g") for end in pair) for pair in ends]
    return [("–".join(name), mask) for name, mask in zip(names, masks, strict=True)]


def by_degree(found: Findings, axes: Any) -> str:
    metric = "auroc" if found.problem.kind == "Link" else found.metric  # the others depend on the number of negatives
    bands = _bands(found.degrees(found.query[..., found.some], found.some), int(np.clip(len(found.some) // 25, 1, 5)))
    for one in found.contenders.values():
        groups = (found.some[mask] for _, mask in bands)
        scores = [one.objective.metric(metric, one.out[rows], found.y[rows]) for rows in groups]
        axes.plot(np.array(scores, float), "o-", markersize=4, linewidth=2 if one is found.own else 1)
    _legend(axes, list(found.contenders))
    axes.figure.subplots_adjust(left=0.16, bottom=0.17)
    axes.set_xticks(range(len(bands)), [name for name, _ in bands], fontsize=7, rotation=20)
    what = {"nodes": "degree", "edges": "degree of the less connected end", "graphs": "nodes in the graph"}
    axes.set(xlabel=what[found.problem.level], ylabel=metric)
    return f"Test items in each group: {', '.join(f'{int(mask.sum()):,}' for _, mask in bands)}."


def embedding_map(found: Findings, axes: Any) -> str:
    rows = sample(len(found.y), MAPPED // found.query.dim())
    items, y, classes = found.query[..., rows], found.y[rows], found.target.classes
    if items.dim() == 2:
        items, colour = items.unique(), "degree"
        groups = _bands(found.degrees(items), 5)
    elif found.target.objective == "regression":
        number, y = max(found.target.columns(y), key=lambda column: int(column[1].isfinite().sum()))
        items, y = items[y.isfinite()], y[y.isfinite()]
        groups, colour = _bands(y, 5), f"true {number.name}"
    else:
        shares = torch.tensor(found.target.shares)
        first = y if y.dim() == 1 else torch.where((y == 1).any(1), ((y == 1) * (2 - shares)).argmax(1), -1)
        common = [label for label in shares.argsort(descending=True, stable=True).tolist() if (first == label).any()]
        groups = [(classes[label], first == label) for label in common[:COLOURED]]
        colour = "true class" if y.dim() == 1 else "rarest true label"
    z = found.embeddings(items).double()
    z = torch.nn.functional.pad(z - z.mean(0), (0, 1))  # an embedding may have a single column
    points = (z @ torch.linalg.eigh(z.t() @ z).eigenvectors[:, [-1, -2]]).numpy()
    for _, mask in groups:
        axes.plot(*points[mask.numpy()].T, ".", alpha=0.7, markeredgewidth=0)
    if (rest := ~torch.stack([mask for _, mask in groups]).any(0)).any():
        axes.plot(*points[rest.numpy()].T, ".", color="0.85", markeredgewidth=0, zorder=1)
        groups.append(("others", rest))
    _legend(axes, [name for name, _ in groups], markerscale=2)
    axes.set(xticks=[], yticks=[])
    what = "graphs" if found.problem.level == "graphs" else "nodes"
    return f"The first two principal components of {len(items):,} {what} of the test part, coloured by {colour}."


def stages(found: Findings, axes: Any) -> str:
    edges, counts = found.problem.message_counts(), found.results["counts"]
    series = {"message edges": (edges, found.problem.prepared.layout.num_edges)}
    series[f"supervised {found.problem.level}"] = counts, sum(counts.values())
    for offset, (name, (numbers, total)) in zip((-0.2, 0.2), series.items(), strict=True):
        bars = axes.barh(np.arange(len(numbers)) + offset, np.divide([*numbers.values()], total or 1), 0.38, label=name)
        axes.bar_label(bars, [f"{number:,}" for number in numbers.values()], padding=3, fontsize=8)
    axes.set_yticks(range(len(counts)), list(counts))
    axes.set(xlim=(0, 1.25), xticks=[0, 0.5, 1], ylim=(2.6, -1), xlabel="share of all")
    axes.legend(loc="upper left", ncols=2)
    return f"The split is {found.problem.prepared.parts.kind}. Messages pass along a stage's message edges only."


def plots_for(found: Findings) -> dict[str, Callable[[Findings, Any], str]]:
    kind = found.target.objective
    if kind == "ranks":
        return {"Validation score": monitored, "Score by degree": by_degree, "Embeddings": embedding_map}
    classes = kind != "regression"
    offered = [
        ("Loss", losses, True),
        ("Validation score", monitored, found.model.monitor != "loss"),
        ("ROC curve", roc, classes),
        ("Precision and recall", precision_recall, classes),
        ("Confusion matrix", confusion, kind in ("binary", "multiclass")),
        ("Predicted against true", predicted_against_true, not classes),
        ("Calibration", calibration, classes),
        ("Score by size" if found.problem.level == "graphs" else "Score by degree", by_degree, True),
        ("Embeddings", embedding_map, True),
        ("What each stage saw", stages, True),
    ]
    return {title: paint for title, paint, suits in offered if suits}
