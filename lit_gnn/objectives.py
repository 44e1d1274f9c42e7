"""An objective sets the output width, the loss, the metrics, the monitored one and the final activation."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchmetrics.functional import classification, mean_absolute_error, mean_squared_error, r2_score

from lit_gnn.errors import UserError
from lit_gnn.metrics import hits_at, mean_reciprocal_rank, ranking
from lit_gnn.nn import regression
from lit_gnn.schema import Target

LOWER_IS_BETTER = {"loss", "mae", "rmse", "deviance"}
Labelled = tuple[Tensor, Tensor]  # outputs and labels
RARE_SHARE = 0.2
CLASS_METRICS = ["accuracy", "precision", "recall", "f1", "auroc"]
# The metrics of decisions, and torchmetrics' names for them. The others are of rankings.
_FUNCTIONS = {"accuracy": "accuracy", "precision": "precision", "recall": "recall", "f1": "f1_score"}


class Objective(nn.Module, ABC):
    """`out` is [items, width]; `y` is as the data holds it, in the user's unit."""

    width: int
    metrics: list[str]
    monitor: str
    median = False  # a number's median is predicted, and not its mean
    keeps_total = False  # it needs `match_total` after `calibrate`

    def __init__(self, target: Target) -> None:
        super().__init__()
        self.target = target

    @abstractmethod
    def loss(self, out: Tensor, y: Tensor) -> Tensor:
        """[items]"""

    @abstractmethod
    def metric(self, name: str, out: Tensor, y: Tensor) -> float | None:
        """None where these labels leave it undefined."""

    @abstractmethod
    def decide(self, out: Tensor) -> Tensor:
        """Predictions in the form of `y`."""

    def calibrate(self, out: Tensor, y: Tensor) -> None:
        """Fits what is chosen after training, on validation data."""

    def leave_to_loss(self) -> None:
        """For numbers under the user's own loss, which may aim at neither the mean nor the median."""
        self.monitor = "loss"
        for part in self.modules():
            if isinstance(part, Regression):
                part.shifts = False

    def match_total(self, trained: Labelled, held_out: Labelled) -> None:
        """Makes a skewed number's predictions add up, from training's and validation's outputs and labels."""

    def centred(self, out: Tensor, y: Tensor) -> Tensor:
        """The outputs without a bias on these items that `calibrate` would remove."""
        return out

    def summary(self) -> dict[str, Any]:
        """What a reader of the scores needs to know."""
        return {"objective": self.target.objective}

    def score(self, out: Tensor, y: Tensor, names: list[str] | None = None) -> dict[str, float]:
        values = {name: self.metric(name, out, y) for name in (self.metrics if names is None else names)}
        return {name: value for name, value in values.items() if value is not None}


class Regression(Objective):
    """The mean, or the median. Averaging on a skewed target's scale loses its total, which `shift` restores."""

    width = 1
    shift: Tensor

    def __init__(self, target: Target, median: bool = False) -> None:
        super().__init__(target)
        self.median, skewed = median, target.knee is not None
        self.metrics = ["mae", "rmse", "r2", *(["deviance"] if skewed else [])]
        # On a skewed target one huge value decides the RMSE, and the MAE favours the median.
        self.monitor = "mae" if median else "deviance" if skewed else "rmse"
        self.shifts, self.keeps_total = skewed or median, skewed and not median
        self.register_buffer("shift", torch.zeros(()))

    def loss(self, out: Tensor, y: Tensor) -> Tensor:
        return regression.loss(self.target, self.median, out.squeeze(1) + self.shift, y)

    def decide(self, out: Tensor) -> Tensor:
        # Final scores are computed on the host, while the model may still be on a GPU.
        return self.target.unscale(out.squeeze(1) + self.shift.to(out.device))

    def centred(self, out: Tensor, y: Tensor) -> Tensor:
        if not self.shifts:
            return out
        return out + regression.offset(self.target, self.median, out.squeeze(1) + self.shift, y)

    def calibrate(self, out: Tensor, y: Tensor) -> None:
        if self.shifts:
            self.shift.fill_(regression.offset(self.target, self.median, out.squeeze(1), y))

    def match_total(self, trained: Labelled, held_out: Labelled) -> None:
        if self.keeps_total:
            (first, first_y), (second, second_y) = trained, held_out
            flat = (first.squeeze(1), first_y), (second.squeeze(1), second_y)
            self.shift.fill_(regression.offset_for_total(self.target, *flat))

    def metric(self, name: str, out: Tensor, y: Tensor) -> float | None:
        predicted = self.decide(out)
        if name == "mae":
            return float(mean_absolute_error(predicted, y))
        if name == "deviance" and self.target.knee is not None:
            return float(regression.deviance(predicted, y, self.target.knee).mean())
        if name == "rmse":
            return float(mean_squared_error(predicted, y, squared=False))
        if len(y) < 2 or not y.std() > 0:
            return None
        # torchmetrics takes a sum of squares under 1e-4 for zero, so work at unit scale.
        return float(r2_score((predicted - y.mean()) / y.std(), (y - y.mean()) / y.std()))


class SeveralNumbers(Objective):
    """A regression for each column. NaN marks a missing label. Each metric is the mean of the columns' own."""

    metrics = ["mae", "rmse", "r2"]

    def __init__(self, target: Target, median: bool = False) -> None:
        super().__init__(target)
        self.median, self.width = median, len(target.numbers)
        self.parts: Any = nn.ModuleList(Regression(one, median) for one in target.numbers)
        # The columns' units differ, so one of them would decide the mean of their errors.
        self.monitor = "loss" if any(part.shifts for part in self.parts) else "r2"
        self.keeps_total = any(part.keeps_total for part in self.parts)

    def _known(self, out: Tensor, y: Tensor) -> Iterator[tuple[int, Regression, Tensor, Tensor]]:
        """Each column that has labels: its place, its objective, and its labelled items' outputs and labels."""
        for place, part in enumerate(self.parts):
            if (rows := ~y[:, place].isnan()).any():
                yield place, part, out[rows, place : place + 1], y[rows, place]

    def loss(self, out: Tensor, y: Tensor) -> Tensor:
        columns = zip(self.parts, out.split(1, 1), y.nan_to_num().unbind(1), strict=True)
        losses = torch.stack([part.loss(own, labels) for part, own, labels in columns], 1)
        return losses.masked_fill(y.isnan(), 0).mean(1)

    def decide(self, out: Tensor) -> Tensor:
        return torch.stack([part.decide(own) for part, own in zip(self.parts, out.split(1, 1), strict=True)], 1)

    def centred(self, out: Tensor, y: Tensor) -> Tensor:
        offsets = out.new_zeros(self.width)
        for place, part, own, labels in self._known(out.detach(), y):
            offsets[place] = (part.centred(own, labels) - own)[0, 0]
        return out + offsets

    def calibrate(self, out: Tensor, y: Tensor) -> None:
        for _, part, own, labels in self._known(out, y):
            part.calibrate(own, labels)

    def match_total(self, trained: Labelled, held_out: Labelled) -> None:
        earlier = {place: (own, labels) for place, _, own, labels in self._known(*trained)}
        for place, part, own, labels in self._known(*held_out):
            if place in earlier:
                part.match_total(earlier[place], (own, labels))

    def metric(self, name: str, out: Tensor, y: Tensor) -> float | None:
        values = [part.metric(name, own, labels) for _, part, own, labels in self._known(out, y)]
        defined = [value for value in values if value is not None]
        return sum(defined) / len(defined) if defined else None

    def score(self, out: Tensor, y: Tensor, names: list[str] | None = None) -> dict[str, float]:
        """Unless `names` are given, with each column's error in its own unit."""
        scores, error = super().score(out, y, names), "mae" if self.median else "rmse"
        for _, part, own, labels in self._known(out, y) if names is None else ():
            scores[f"{error}:{part.target.name}"] = part.score(own, labels, [error])[error]
        return scores


class Classification(Objective):
    temperature: Tensor
    class_weight: Tensor | None

    def __init__(self, target: Target, class_weights: bool = False) -> None:
        super().__init__(target)
        self.register_buffer("temperature", torch.ones(()))
        weight = self._balance(torch.tensor(target.shares)) if class_weights else None
        self.register_buffer("class_weight", weight, persistent=False)

    def _balance(self, shares: Tensor) -> Tensor:
        return torch.where(shares > 0, 1 / (shares * (shares > 0).sum()), 1.0)

    @abstractmethod
    def plain_loss(self, out: Tensor, y: Tensor) -> Tensor: ...

    @abstractmethod
    def probabilities(self, out: Tensor) -> Tensor:
        """[items, classes], calibrated."""

    def loss(self, out: Tensor, y: Tensor) -> Tensor:
        loss = self.plain_loss(out, y)
        return loss if self.class_weight is None else loss * self.class_weight[y]

    def calibrate(self, out: Tensor, y: Tensor) -> None:
        """The temperature of least log loss, by golden section. A weak pull to 1 guards tiny sets."""
        out, y = out[:20_000], y[:20_000]

        def cost(log_t: float) -> float:
            return float(self.plain_loss(out / math.exp(log_t), y).sum()) + log_t**2

        low, high = -3.0, 3.0
        for _ in range(16):
            left, right = low + 0.382 * (high - low), low + 0.618 * (high - low)
            low, high = (low, right) if cost(left) < cost(right) else (left, high)
        self.temperature.fill_(math.exp((low + high) / 2))

    def summary(self) -> dict[str, Any]:
        return super().summary() | {"temperature": float(self.temperature)}

    def _cooled(self, out: Tensor) -> Tensor:
        return out.double() / float(self.temperature)


class Multiclass(Classification):
    metrics = CLASS_METRICS
    monitor = "accuracy"

    @property
    def width(self) -> int:  # type: ignore[override]
        return len(self.target.classes)

    def plain_loss(self, out: Tensor, y: Tensor) -> Tensor:
        return F.cross_entropy(out, y, reduction="none")

    def probabilities(self, out: Tensor) -> Tensor:
        return self._cooled(out).softmax(1)

    def decide(self, out: Tensor) -> Tensor:
        return out.max(1).indices

    def metric(self, name: str, out: Tensor, y: Tensor) -> float | None:
        if name == "auroc":
            scores = (out / float(self.temperature)).log_softmax(1)
            return ranking(name, scores, y.unsqueeze(1) == torch.arange(self.width, device=y.device))
        if name == "accuracy":  # wanted every epoch, where torchmetrics' call would cost a twentieth of a small one
            return float((self.decide(out) == y).sum() / len(y))
        function = getattr(classification, f"multiclass_{_FUNCTIONS[name]}")
        return float(function(self.decide(out), y, self.width, average="macro", validate_args=False))


class Binary(Classification):
    """One logit, for the rarer class. If that class is rare, the cut is chosen for F1 on validation data."""

    width = 1
    metrics = [*CLASS_METRICS, "average_precision"]
    threshold: Tensor

    def __init__(self, target: Target, class_weights: bool = False) -> None:
        super().__init__(target, class_weights)
        self.rare = min(target.shares) < RARE_SHARE
        self.monitor = "average_precision" if self.rare else "accuracy"
        self.register_buffer("threshold", torch.zeros(()))

    def plain_loss(self, out: Tensor, y: Tensor) -> Tensor:
        hit = (y == self.target.positive).to(out.dtype)
        return F.binary_cross_entropy_with_logits(out.squeeze(1), hit, reduction="none")

    def probabilities(self, out: Tensor) -> Tensor:
        logit = self._cooled(out) * (1 if self.target.positive else -1)
        return torch.cat([-logit, logit], 1).sigmoid()

    def decide(self, out: Tensor) -> Tensor:
        return ((out.squeeze(1) > float(self.threshold)) == bool(self.target.positive)).long()

    def metric(self, name: str, out: Tensor, y: Tensor) -> float | None:
        hit = y == self.target.positive
        if name not in _FUNCTIONS:
            return ranking(name, out, hit.unsqueeze(1))
        function = getattr(classification, f"binary_{_FUNCTIONS[name]}")
        return float(function((self.decide(out) == self.target.positive).long(), hit.long(), validate_args=False))

    def calibrate(self, out: Tensor, y: Tensor) -> None:
        super().calibrate(out, y)
        scores, order = out.squeeze(1).sort(descending=True)
        found = (y[order] == self.target.positive).cumsum(0)
        cuts = (scores[:-1] > scores[1:]).nonzero().squeeze(1)
        if self.rare and len(cuts) and found[-1]:
            best = cuts[(found[cuts] / (cuts + 1 + found[-1])).argmax()]
            self.threshold.fill_(float(scores[best] + scores[best + 1]) / 2)

    def summary(self) -> dict[str, Any]:
        cut = float((self.threshold / self.temperature).sigmoid())
        return super().summary() | {"positive_class": self.target.classes[self.target.positive], "threshold": cut}


class Multilabel(Classification):
    """NaN marks a missing label, which neither the loss nor a metric counts."""

    metrics = [*CLASS_METRICS, "average_precision"]
    monitor = "auroc"

    @property
    def width(self) -> int:  # type: ignore[override]
        return len(self.target.classes)

    def _balance(self, shares: Tensor) -> Tensor:
        return torch.where(shares > 0, (1 - shares) / shares, 1.0)

    def plain_loss(self, out: Tensor, y: Tensor, positive_weight: Tensor | None = None) -> Tensor:
        losses = F.binary_cross_entropy_with_logits(out, y.nan_to_num(), reduction="none", pos_weight=positive_weight)
        return (losses * ~y.isnan()).mean(1)

    def loss(self, out: Tensor, y: Tensor) -> Tensor:
        return self.plain_loss(out, y, self.class_weight)

    def probabilities(self, out: Tensor) -> Tensor:
        return self._cooled(out).sigmoid()

    def decide(self, out: Tensor) -> Tensor:
        return (out > 0).float()

    def metric(self, name: str, out: Tensor, y: Tensor) -> float | None:
        if name not in _FUNCTIONS:
            return ranking(name, out, y == 1, ~y.isnan())
        function = getattr(classification, f"multilabel_{_FUNCTIONS[name]}")
        average = "micro" if name == "accuracy" else "macro"
        predicted, truth = self.decide(out).long(), y.nan_to_num(-1).long()
        return float(function(predicted, truth, self.width, average=average, ignore_index=-1, validate_args=False))


class Link(Binary):
    """Positives come first. Scores are relative to sampled negatives, so they are not calibrated."""

    def __init__(self, target: Target, hits: list[int], of_lists: Sequence[str] = ()) -> None:
        """`of_lists` are the metrics of whole lists, such as recall@10. The task computes those."""
        super().__init__(target)
        self.metrics = ["auroc", "average_precision", "accuracy", "mrr", *(f"hits@{k}" for k in hits), *of_lists]
        self.of_lists, self.monitor = of_lists, of_lists[0] if target.ranked and of_lists else "auroc"

    def calibrate(self, out: Tensor, y: Tensor) -> None:
        pass

    def summary(self) -> dict[str, Any]:
        return {"objective": "link"}

    def metric(self, name: str, out: Tensor, y: Tensor) -> float | None:
        if name in self.of_lists:
            return None
        if name != "mrr" and not name.startswith("hits@"):
            return super().metric(name, out, y)
        positive, negative = out[y == 1, 0], out[y == 0, 0]
        if name != "mrr":
            return hits_at(int(name.removeprefix("hits@")), positive, negative)
        own = self.target.own_negatives and len(negative) == len(positive) * self.target.own_negatives
        return mean_reciprocal_rank(positive, negative.view(len(positive), -1) if own else negative)


def objective_for(target: Target, class_weights: bool, loss: str | None = None) -> Objective:
    if target.objective == "regression":
        if class_weights:
            raise UserError(f"--model.class_weights needs classes, and '{target.name}' is a number.")
        return (SeveralNumbers if target.numbers else Regression)(target, median=loss == "mae")
    if loss is not None:
        raise UserError(f"--model.loss {loss} needs a number, and '{target.name}' has classes.")
    by_name: dict[str, Any] = {"binary": Binary, "multiclass": Multiclass, "multilabel": Multilabel}
    return by_name[target.objective](target, class_weights)
