"""A pretrained sentence-transformers model, and a cache on disk of the texts that it has encoded."""

import hashlib
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.linalg import norm

from lit_gnn.errors import UserError
from lit_gnn.saving import cache

SAMPLE = "A graph has nodes, and edges that join them."
_STEP = 512  # texts between two writes to the cache, so a stopped run loses little


@dataclass
class TextModel:
    """A model's own code is never run, and its weights are read from safetensors files only."""

    name: str  # on the hub, or a folder
    revision: str  # the hub's commit, or a digest of the folder's files
    may_download: bool = False
    expected: np.ndarray | None = None  # its vector of SAMPLE in training, which shows whether it is the same model

    @classmethod
    def find(cls, name: str) -> "TextModel":
        """The model that the user has named, in its present revision. This alone may download one."""
        _check_installed()
        if (folder := Path(name).expanduser()).is_dir():
            return cls(str(folder.resolve()), _digest(folder))
        from huggingface_hub import hf_hub_download

        repository = name if "/" in name else f"sentence-transformers/{name}"
        try:
            return cls(repository, Path(hf_hub_download(repository, "config.json")).parent.name, may_download=True)
        except Exception as error:  # the hub's client raises its own errors and those of its HTTP library
            raise UserError(
                f"--data.text_model: '{name}' is no folder, and the Hugging Face hub did not give it "
                f"({type(error).__name__}). Check the name and the connection, or give a model's folder."
            ) from error

    def encode(self, texts: list[str]) -> np.ndarray:
        """float32 [texts, width]. There must be at least one."""
        keys = [hashlib.sha256(text.encode()).digest()[:16] for text in texts]
        with closing(self._open_cache()) as store:
            rows = [store.execute("select vector from vectors where key = ?", [key]).fetchone() for key in keys]
            vectors = [row and row[0] for row in rows]
            # Texts of one length share a batch without padding.
            lacking = sorted((place for place, row in enumerate(rows) if not row), key=lambda place: -len(texts[place]))
            if lacking:
                from tqdm import tqdm

                model = self._model
                with tqdm(desc="Encoding text", total=len(lacking), unit=" texts", delay=1) as progress:
                    for start in range(0, len(lacking), _STEP):
                        places = lacking[start : start + _STEP]
                        found = model.encode([texts[place] for place in places], batch_size=64, show_progress_bar=False)
                        for place, vector in zip(places, found.astype(np.float32), strict=True):
                            vectors[place] = vector.tobytes()
                        with store:
                            new = [(keys[place], vectors[place]) for place in places]
                            store.executemany("insert or ignore into vectors values (?, ?)", new)
                        progress.update(len(places))
        return np.frombuffer(b"".join(vectors), np.float32).reshape(len(texts), -1)

    def _open_cache(self) -> sqlite3.Connection:
        file = cache.folder() / "texts" / f"{hashlib.sha256(self.revision.encode()).hexdigest()[:32]}.sqlite"
        table = "create table if not exists vectors (key blob primary key, vector blob)"
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            store = sqlite3.connect(file, timeout=600)
            store.execute(table)
        except (OSError, sqlite3.Error):  # a read-only home, as in many containers, or a damaged file
            store = sqlite3.connect(":memory:")
            store.execute(table)
        return store

    @cached_property
    def _model(self) -> Any:
        _check_installed()
        from sentence_transformers import SentenceTransformer
        from transformers.utils import logging

        on_hub = not Path(self.name).is_absolute()
        if not on_hub and not Path(self.name).is_dir():
            raise UserError(f"The text model's folder {self.name} is gone. Give its new place as --data.text_model.")
        hides_bars = logging.is_progress_bar_enabled() and not self.may_download  # only a download is worth one
        if hides_bars:
            logging.disable_progress_bar()
        try:
            # Whether texts were cached must not change the random numbers that training draws.
            with torch.random.fork_rng(devices=[]):
                model = SentenceTransformer(
                    self.name,
                    revision=self.revision if on_hub else None,
                    local_files_only=not self.may_download,
                    trust_remote_code=False,
                    model_kwargs={"use_safetensors": True},
                )
        except (OSError, ValueError) as error:
            if on_hub and not self.may_download:
                raise UserError(
                    f"The checkpoint needs the text model {self.name}, which is not on this machine. If you want it, "
                    f"fetch it with 'hf download {self.name} --revision {self.revision}', or give its folder as "
                    "--data.text_model."
                ) from error
            cause = " ".join(str(error).split())[:200]
            raise UserError(
                f"--data.text_model: {self.name} cannot be loaded. It must have safetensors weights and need no code "
                f"of its own. {cause}"
            ) from error
        finally:
            if hides_bars:
                logging.enable_progress_bar()
        if self.expected is not None:
            found = model.encode(SAMPLE, show_progress_bar=False)
            if found.shape != self.expected.shape or norm(found - self.expected) > 0.02 * norm(self.expected):
                raise UserError(f"{self.name} is not the text model of training. Give that one as --data.text_model.")
        return model


def _check_installed() -> None:
    if find_spec("sentence_transformers") is None:
        raise UserError("--data.text_model needs sentence-transformers: pip install sentence-transformers")


def _digest(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(folder.rglob("*")):
        if path.suffix in (".json", ".txt", ".model", ".safetensors") and path.is_file():
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:40]
