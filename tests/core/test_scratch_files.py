"""Content that waits on the disk is encrypted there."""

import os
import random
import tempfile
from io import BytesIO

from apps.core.crypto.scratch import scratch_file
from tests.support.knowledge import Base


def test_a_scratch_file_reads_as_a_plain_file_does():
    chance, plain = random.Random(1), BytesIO()
    with scratch_file() as file:
        for _ in range(60):
            start, data = (
                chance.randint(0, plain.seek(0, os.SEEK_END)),
                chance.randbytes(chance.randrange(10**6)),
            )
            for one in (plain, file):
                one.seek(start)
                one.write(data)
                one.seek(start // 2)
            assert (file.readline(), file.read(70_001)) == (plain.readline(), plain.read(70_001))
        file.seek(0)
        assert file.read() == plain.getvalue()


def test_a_large_upload_and_its_text_are_never_plain_in_a_temporary_file(api, monkeypatch):
    copies, make = [], tempfile._mkstemp_inner

    def watched(*args):
        descriptor, name = make(*args)
        copies.append(os.dup(descriptor))
        return descriptor, name

    monkeypatch.setattr(tempfile, "_O_TMPFILE_WORKS", False)
    monkeypatch.setattr(tempfile, "_mkstemp_inner", watched)
    base, text = Base.create(api), "The bonus pool is zanzibar."

    document = base.add("long.txt", text + " " * 3_000_000)

    assert base.text(document) == text
    written = [os.pread(one, 4_000_000, 0) for one in copies]
    for one in copies:
        os.close(one)
    # The request's body, and the file that was in it.
    assert sum(len(one) > 3_000_000 for one in written) >= 2
    assert not any(b"zanzibar" in one for one in written)
