"""Runs ONNX embedding models from the operator's models folder. A call never downloads anything."""

import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from apps.core.errors import Code, SoitError

HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)

_WEIGHTS = ("onnx/model.onnx", "model.onnx")
_POOLING, _LENGTHS = "1_Pooling/config.json", "tokenizer_config.json"
_MOST_TOKENS = 512


def fetch(name: str, models_folder: Path) -> Path:
    """Downloads a model from Hugging Face, or from the hub that HF_ENDPOINT names."""
    from huggingface_hub import snapshot_download

    wanted = [*_WEIGHTS, *(f"{one}_data" for one in _WEIGHTS), "tokenizer.json", _POOLING, _LENGTHS]
    snapshot_download(name, local_dir=models_folder / name, allow_patterns=wanted)
    if weights_in(models_folder / name) is None:
        raise FileNotFoundError(f"{name} has no model.onnx with a tokenizer.json. Choose its ONNX export.")
    return models_folder / name


def weights_in(folder: Path) -> Path | None:
    found = (folder / one for one in _WEIGHTS if (folder / one).is_file())
    return next(found, None) if (folder / "tokenizer.json").is_file() else None


class Encoder:
    def __init__(self, folder: Path, weights: Path) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime
        from tokenizers import Tokenizer

        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.no_padding()
        longest = _settings(folder / _LENGTHS).get("model_max_length", _MOST_TOKENS)
        self._tokenizer.enable_truncation(int(min(longest, _MOST_TOKENS)))
        self._takes_first_token = bool(_settings(folder / _POOLING).get("pooling_mode_cls_token"))
        self._session = onnxruntime.InferenceSession(weights, providers=["CPUExecutionProvider"])

    def embed(self, texts: Sequence[str]) -> tuple[list[list[float]], int]:
        """Returns the vectors and the count of tokens read.

        Encoding one text at a time needs no padding, and little memory.
        """
        import numpy as np

        vectors, tokens = [], 0
        for text in texts:
            encoded = self._tokenizer.encode(text)
            parts = {
                "input_ids": encoded.ids,
                "attention_mask": encoded.attention_mask,
                "token_type_ids": encoded.type_ids,
            }
            inputs = {one.name: np.array([parts[one.name]], np.int64) for one in self._session.get_inputs()}
            states = np.atleast_2d(self._session.run(None, inputs)[0][0])
            vector = states[0] if self._takes_first_token else states.mean(axis=0)
            vectors.append((vector / (np.linalg.norm(vector) or 1)).tolist())
            tokens += len(encoded.ids)
        return vectors, tokens


@lru_cache(maxsize=2)
def encoder_for(name: str, models_folder: Path) -> Encoder:
    if (weights := weights_in(models_folder / name)) is None:
        message = f"The model {name} is not on this machine. The operator can run `soit fetch-model {name}`."
        raise SoitError(Code.SERVICE_UNAVAILABLE, message)
    try:
        return Encoder(models_folder / name, weights)
    except ImportError:
        message = "Local models cannot run here. The operator can install the `local` extra."
        raise SoitError(Code.SERVICE_UNAVAILABLE, message) from None


def _settings(file: Path) -> dict[str, Any]:
    with suppress(OSError):
        return dict(json.loads(file.read_bytes()))
    return {}
