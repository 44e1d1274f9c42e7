"""A second look at each question's likeliest answers, which validation facts teach."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lit_gnn.schema import Shortlist

HIDDEN = 16
STEPS, QUESTIONS_A_STEP, LEARNING_RATE = 200, 256, 0.03
PULL = 6.0  # towards changing nothing; the weight decay is this over the number of questions
MIN_QUESTIONS = 100  # questions to learn from


class Reranker(nn.Module):
    """A small MLP that corrects the head's scores on a shortlist. Until it is fitted, it changes none.

    It cannot learn from training facts: the embeddings know those by heart, and it would trust nothing else.
    """

    def __init__(self, columns: int, relations: int) -> None:
        super().__init__()
        start = torch.randn(columns + 1, HIDDEN, generator=torch.Generator().manual_seed(0)) / columns**0.5
        self.first, self.by_relation = nn.Buffer(start), nn.Buffer(torch.zeros(relations, HIDDEN))
        self.bias, self.last = nn.Buffer(torch.zeros(HIDDEN)), nn.Buffer(torch.zeros(HIDDEN))

    @property
    def is_fitted(self) -> bool:
        return bool(self.last.any())

    def _corrected(self, log_chances: Tensor, described: Tensor, relation: Tensor) -> Tensor:
        x = torch.cat([described, log_chances.clamp(min=-30).unsqueeze(2) / 5 + 1], 2)
        return log_chances + (x @ self.first + self.bias + self.by_relation[relation].unsqueeze(1)).relu() @ self.last

    def forward(self, log_chances: Tensor, shortlist: Shortlist, relation: Tensor) -> Tensor:
        """Shares the listed nodes' total chance out anew, in these [questions, nodes] scores."""
        row, place = shortlist.real.nonzero(as_tuple=True)
        before = log_chances.gather(1, shortlist.nodes).masked_fill(~shortlist.real, -torch.inf)
        after = self._corrected(before, shortlist.described, relation).log_softmax(1) + before.logsumexp(1, True)
        return log_chances.index_put_((row, shortlist.nodes[row, place]), after[row, place])

    def fit(self, log_chances: Tensor, described: Tensor, relation: Tensor, answer: Tensor) -> None:
        """On shortlists that hold their answer, at the place `answer`."""
        if len(answer) < MIN_QUESTIONS:
            return
        weights, generator = list(self.buffers()), torch.Generator().manual_seed(0)
        optimizer = torch.optim.Adam([one.requires_grad_() for one in weights], weight_decay=PULL / len(answer))
        for step in range(STEPS):
            some = torch.randint(len(answer), (QUESTIONS_A_STEP,), generator=generator)
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - step / STEPS)
            F.cross_entropy(
                self._corrected(log_chances[some], described[some], relation[some]), answer[some]
            ).backward()
            optimizer.step()
            optimizer.zero_grad()
        for one in weights:
            one.requires_grad_(False)
