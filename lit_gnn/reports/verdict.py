"""The run's outcome in plain words."""

import math

from lit_gnn.baselines.choice import DESCRIPTIONS
from lit_gnn.baselines.contenders import labels
from lit_gnn.objectives import LOWER_IS_BETTER
from lit_gnn.reports.findings import SOME_SHARE, Findings, network_share
from lit_gnn.reports.interval import clearly_differ

MANY_COLD, FEW_POSITIVES = 0.3, 10
WEAK_AUC = 0.6
LINK_SCORES = "Link scores are relative to sampled negatives. They rank pairs, and are not chances that an edge exists."


def verdict(found: Findings, every_baseline_ran: bool) -> list[str]:
    """The score with its interval, then each reason to doubt that the model is better than something simple."""
    results, metric, contenders = found.results, found.metric, found.contenders
    sign, interval = -1 if metric in LOWER_IS_BETTER else 1, results.get("interval")
    score = results["test"][metric]
    low, high = (interval["low"], interval["high"]) if interval else (score, score)
    spread = f" ({interval['level']:.0%} bootstrap interval {low:.4f} to {high:.4f})" if interval else ""
    ours, doubts = found.name, []
    if (auc := results["test"].get("auroc", 1.0)) < WEAK_AUC:
        doubts.append(
            f"The {ours} ranks little better than guessing, if at all: its AUC is {auc:.4f}, and a coin's 0.5."
        )
    rivals = {name: scores[metric] for name, scores in results["baselines"].items() if metric in scores}
    for name, theirs in rivals.items():
        rival = f"{name} ({DESCRIPTIONS[name]}), whose {metric} is {theirs:.4f}"
        if sign * theirs >= sign * score:
            doubts.append(f"The {ours} does not beat {rival}.")
        elif not clearly_differ(found.own, contenders[name], found.y, metric, high - low):
            doubts.append(f"The {ours} is not clearly better than {rival}: the gap could be luck.")
    median_mae = results["baselines"].get("median", {}).get("mae", math.inf)
    if metric != "mae" and median_mae <= results["test"].get("mae", 0):
        doubts.append(
            f"By MAE the {ours} does not beat the training median, whose MAE is {median_mae:.4f}. It predicts the "
            "mean, so that totals add up; for the least MAE, use --model.loss mae."
        )
    lines = [f"Test {metric} is {score:.4f}{spread}.", *doubts]
    if rivals and every_baseline_ran and not doubts:
        best = max(rivals, key=lambda name: sign * rivals[name])
        lines.append(f"The {ours} beats every baseline on {metric}. The best of them is {best}, at {rivals[best]:.4f}.")
    for other in (name for name in results["test"] if name.startswith("recall@") and name != metric):
        recalls = {name: scores[other] for name, scores in results["baselines"].items() if other in scores}
        if recalls and recalls[best := max(recalls, key=recalls.__getitem__)] >= results["test"][other]:
            lines.append(f"Its {other} does not beat that of {best}, which is {recalls[best]:.4f}.")
    if network_share(found.model) < SOME_SHARE:
        lines.append("Validation gave the network no weight in the blend, so these are not a GNN's scores.")
    return lines + _cautions(found)


def _cautions(found: Findings) -> list[str]:
    if found.problem.kind == "Link":
        cold = float((found.degrees(found.query[:, found.y == 1]) == 0).float().mean())
        text = (
            f"{cold:.0%} of the test links have an end with no known edge. A model can score by spotting such ends "
            "alone, so judge it by recall@K too."
        )
        return [text] if cold > MANY_COLD else []
    if found.target.objective != "binary":
        return []
    count = int((labels(found.problem, "val") == found.target.positive).sum())
    text = (
        f"The validation part has only {count} of the class '{found.target.classes[found.target.positive]}', so the "
        "best epoch and the threshold rest on little. Raise --data.split.val, or repeat with evaluate."
    )
    return [text] if count < FEW_POSITIVES else []
