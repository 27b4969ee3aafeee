"""A file that went through a chat, a terminal or an editor is read, or the refusal names what is wrong."""

import pytest

from apps.core.data import yaml_files
from apps.core.errors import Invalid
from apps.evals import case_files
from apps.knowledge.parsing.blocks import Unreadable
from apps.tools.skills.files import read_upload
from tests.support.documents import text_of


def test_a_table_is_read_without_its_fence():
    assert text_of("```csv\nname,fee\nParcel,4\n```\n", "a.csv") == "name | fee\nParcel | 4"


@pytest.mark.parametrize(
    ("read", "data", "cause"),
    [
        (yaml_files.read, b'// Exported\n{\n "a": 1,\n "b": 2\n}', "Remove the comment"),
        (lambda data: text_of(data, "a.ipynb"), b'{"cells": [\n{"cell_type": "code",}]}', "line 2"),
        (lambda data: read_upload(data, []), b"---\nname: a\n\x1b[32mdescription: b\n---\nc", "colour codes"),
        (
            lambda data: case_files.read(data, None, []),
            b"name,input\nfirst,Where is it?\0\n",
            "Line 2 has a NUL",
        ),
    ],
)
def test_a_refusal_names_its_cause(read, data, cause):
    with pytest.raises((Invalid, Unreadable), match=cause):
        read(data)
