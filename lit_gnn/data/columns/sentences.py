"""Prose, as the vectors of a pretrained text model."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from lit_gnn.data.columns.base import Useless
from lit_gnn.data.columns.text_model import SAMPLE, TextModel
from lit_gnn.data.columns.vector import Vector
from lit_gnn.data.graph import Column
from lit_gnn.data.tables.cells import as_text


@dataclass
class Sentences(Vector):
    type = "sentences"
    model: str
    revision: str
    sample: Tensor  # see TextModel.expected

    @classmethod
    def fit(cls, column: Column, whole: Column, model: TextModel | None = None) -> "Sentences":
        assert model is not None
        if as_text(column).null_count == len(column.values):
            raise Useless("it is empty")
        learnt, sample = cls.learn(_embedded(column, model)), torch.tensor(model.encode([SAMPLE])[0])
        encoder = cls(column.name, **learnt, model=model.name, revision=model.revision, sample=sample)
        encoder.text_model = model
        return encoder

    @cached_property
    def text_model(self) -> TextModel:
        return TextModel(self.model, self.revision, expected=self.sample.numpy(force=True))

    def read(self, column: Column) -> np.ndarray:
        return _embedded(column, self.text_model, len(self.center))


def _embedded(column: Column, model: TextModel, width: int = 0) -> np.ndarray:
    """[rows, width] with NaN in blank rows. A text that recurs is encoded once."""
    coded = as_text(column).combine_chunks().dictionary_encode()
    texts = coded.dictionary.to_pylist()
    vectors = model.encode(texts) if texts else np.empty((0, width), np.float32)
    with_blank = np.concatenate([vectors, np.full((1, vectors.shape[1]), np.nan, np.float32)])
    return with_blank[coded.indices.fill_null(-1).to_numpy()]
