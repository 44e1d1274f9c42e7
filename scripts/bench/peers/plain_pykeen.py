"""ComplEx in PyKEEN, set up like link/triples: reciprocal relations, N3 and a softmax over all nodes.

Prints the test MRR and the training seconds at the first check whose validation MRR reaches the goal, or else at the
best check. Checks are not timed.
"""

import argparse
import gzip
import json
import time
from pathlib import Path

import numpy as np
import torch
from pykeen.evaluation import RankBasedEvaluator
from pykeen.models import ComplEx
from pykeen.training import LCWATrainingLoop
from pykeen.triples import TriplesFactory

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("--goal", type=float, default=1.0)
parser.add_argument("--epochs", type=int, default=200)
parser.add_argument("--lr", type=float, default=0.3)
parser.add_argument("--penalty", type=float, default=0.01)
parser.add_argument("--batch_size", type=int, default=256)
args = parser.parse_args()


def read(part: str) -> np.ndarray:
    with gzip.open(args.folder / f"{part}.txt.gz", "rt") as file:
        return np.array([line.split() for line in file])


train = TriplesFactory.from_labeled_triples(read("train"), create_inverse_triples=True)
val, test = (
    TriplesFactory.from_labeled_triples(
        read(part), entity_to_id=train.entity_to_id, relation_to_id=train.relation_to_id
    )
    for part in ("valid", "test")
)
start = {"entity_initializer": lambda x: x.normal_(std=0.01), "relation_initializer": lambda x: x.normal_(std=0.01)}
model = ComplEx(
    triples_factory=train,
    embedding_dim=256,
    loss="crossentropy",
    regularizer="powersum",
    regularizer_kwargs={"weight": args.penalty, "p": 3},
    random_seed=0,
    **start,
)
loop = LCWATrainingLoop(model=model, triples_factory=train, optimizer=torch.optim.Adagrad(model.parameters(), args.lr))


def mrr(part: TriplesFactory) -> float:
    known = [one.mapped_triples for one in (train, val, test)]
    scores = RankBasedEvaluator().evaluate(
        model, part.mapped_triples, batch_size=1024, additional_filter_triples=known, use_tqdm=False
    )
    return scores.get_metric("both.realistic.inverse_harmonic_mean_rank")


seconds, best = 0.0, {"val": 0.0}
for epochs in range(5, args.epochs + 1, 5):
    began = time.perf_counter()
    loop.train(train, epochs, args.batch_size, continue_training=epochs > 5, use_tqdm=False, pin_memory=False)
    seconds += time.perf_counter() - began
    if (score := mrr(val)) > best["val"]:
        best = {"val": score, "test": mrr(test), "train_s": seconds, "epochs": epochs}
    if score >= args.goal:
        break
print(json.dumps(best))
