"""A run on the same task and target as its pretrained model takes over that run's classes, scale and split."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from lit_gnn.data.graph import UNUSED
from lit_gnn.data.keys import find
from lit_gnn.data.problems.splitting.splits import Parts
from lit_gnn.schema import Target

if TYPE_CHECKING:
    from lit_gnn.data.problems.definition import Definition
    from lit_gnn.data.problems.preparing.steps import Subject

MEANING = ("objective", "name", "classes")  # of a Target; its other fields are statistics
ONE_CLASS_EACH = ("binary", "multiclass")
# On data that has grown, these would hold out items that the pretrained model learnt from.
DRAWN_SPLITS = ("random", "attach", "progressive")


def earlier_run(problem: "Definition", target: Target) -> dict[str, Any] | None:
    """The pretrained run's state, if its head can predict this target."""
    earlier = problem.request.pretrained
    if earlier is None or earlier["exposures"][-1]["level"] != problem.level:
        return None
    theirs = Target(**earlier["target"])
    if theirs.objective in ONE_CLASS_EACH and target.objective in ONE_CLASS_EACH:
        # A class may be missing from the new data.
        fits = set(target.classes) <= set(theirs.classes) and problem.request.objective in (None, theirs.objective)
        target = replace(target, objective=theirs.objective, classes=theirs.classes) if fits else target
    return earlier if all(getattr(target, name) == getattr(theirs, name) for name in MEANING) else None


def take_target(subject: "Subject", earlier: dict[str, Any]) -> None:
    """The head's outputs keep their meaning: the order of the classes, the rarer one, and a number's scale."""
    theirs = Target(**earlier["target"])
    if theirs.objective in ONE_CLASS_EACH:
        codes = torch.tensor([theirs.classes.index(name) for name in subject.target.classes])
        subject.y = torch.where(subject.y < 0, subject.y, codes[subject.y.clamp(min=0)])
    subject.target = replace(theirs, own_negatives=subject.target.own_negatives)


def with_new_range(target: Target, y: Tensor) -> Target:
    """A taken-over number keeps its scale, and follows these training labels in its range."""
    if target.objective != "regression":
        return target
    if target.numbers:
        known = [(one, column[~column.isnan()]) for one, column in target.columns(y)]
        return replace(target, numbers=[with_new_range(one, labels) if len(labels) else one for one, labels in known])
    scaled = target.scale(y)
    bounds = [min(target.bounds[0], float(scaled.min())), max(target.bounds[1], float(scaled.max()) + 1)]
    return replace(target, bounds=bounds)


def keep_parts(problem: "Definition", subject: "Subject", parts: Parts, earlier: dict[str, Any]) -> list[str]:
    """Where both runs draw one kind of split from one seed, known items keep their parts. Returns a note of it."""
    record = earlier["record"]
    same_draw = parts.kind == record["kind"] and problem.split_seed == earlier["split_seed"]
    if not same_draw or parts.kind not in DRAWN_SPLITS or problem.split.file:
        return []
    place = find(subject.keys, record["keys"])
    known = (place >= 0) & (record["part"][place] != UNUSED)
    parts.part = torch.where(known, record["part"][place], parts.part)
    was_labelled = known & record["labelled"][place]
    parts.scored = torch.where(was_labelled, record["scored"][place] & subject.labelled, parts.scored)
    return [f"The {int(known.sum()):,} {problem.level} of the pretrained run keep their parts of its split."]
