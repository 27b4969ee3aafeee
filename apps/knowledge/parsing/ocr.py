"""Reads a scanned page with RapidOCR, which the `ocr` extra installs along with its models."""

from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from typing import Any

from apps.knowledge.parsing.blocks import Block

_LONGEST_SIDE = 2000
#: Below this, a line is more likely a smudge than text.
_LEAST_CONFIDENCE = 0.7


def is_installed() -> bool:
    return find_spec("rapidocr") is not None and find_spec("onnxruntime") is not None


def read(page: Any, number: int) -> Iterator[Block]:
    picture = page.render(scale=_LONGEST_SIDE / max(page.get_size())).to_numpy()
    found = _engine()(picture[:, :, :3].copy(), text_score=_LEAST_CONFIDENCE)
    if found.txts:
        yield Block("\n".join(found.txts), number)


@cache
def _engine() -> Any:
    from rapidocr import RapidOCR

    return RapidOCR(
        params={"Global.log_level": "critical", "EngineConfig.onnxruntime.intra_op_num_threads": 2}
    )
