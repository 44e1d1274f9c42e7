"""A linear model beside the trees. With few labels and many weak features, it is often the better of the two."""

from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
import torch.nn.functional as F
from torch import Tensor

from lit_gnn.schema import Target, TreeRows
from lit_gnn.sparse import Features, Joined, parts_of

PENALTIES = (1, 10, 100)  # in rows' usual squared lengths
MAX_ROWS, LIMIT = 50_000, 4.0


def _wanted(rows: TreeRows, target: Target) -> tuple[np.ndarray, np.ndarray]:
    """Outputs as a constant and [rows, outputs] around it. For classes, that is a first Newton step in log-odds."""
    if target.objective == "regression":
        return np.zeros(rows.signal.size(1)), rows.signal.numpy()
    shares = np.clip(target.shares, 1e-6, 1 - 1e-6)
    if target.objective == "multiclass":
        return np.log(shares), (F.one_hot(rows.y, len(shares)).numpy() - shares) / shares.max()
    flags = rows.y.numpy()
    if target.objective == "binary":
        flags, shares = flags[:, None] == target.positive, shares[[target.positive]]
    return np.log(shares / (1 - shares)), np.nan_to_num(flags - shares) / (shares * (1 - shares))


def fit_ridge(matrix: Any, columns: np.ndarray, stops: np.ndarray, rows: TreeRows, target: Target) -> dict[str, Tensor]:
    """`matrix` holds these columns of the rows, which `stops` divides to choose the penalty."""
    from sklearn.linear_model import Ridge

    start, wanted = _wanted(rows, target)
    matrix, wanted, stops = matrix[:MAX_ROWS], wanted[:MAX_ROWS].astype(np.float32), stops[:MAX_ROWS]
    matrix = matrix if sp.issparse(matrix) else np.nan_to_num(matrix).clip(-LIMIT, LIMIT)
    length = float((matrix * matrix).sum() / len(wanted)) or 1.0

    def error(penalty: float) -> float:
        guesses = Ridge(penalty * length).fit(matrix[~stops], wanted[~stops]).predict(matrix[stops])
        return float(np.square(guesses.reshape(-1, len(start)) - wanted[stops]).mean())

    model = Ridge(min(PENALTIES, key=error) * length).fit(matrix, wanted)
    weight = torch.zeros(rows.x.shape[1], len(start))
    weight[columns] = torch.from_numpy(model.coef_.reshape(len(start), -1).T).float()
    return {"weight": weight, "bias": torch.from_numpy(start + model.intercept_).float()}


def readable(x: Features) -> Features:
    """As the linear model reads it: on the CPU, and with zero at the gaps in history features."""
    x = x.to(torch.device("cpu"))
    parts = [part.nan_to_num().clamp(-LIMIT, LIMIT) if isinstance(part, Tensor) else part for part in parts_of(x)]
    return Joined(parts) if isinstance(x, Joined) else parts[0]
