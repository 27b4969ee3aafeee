"""A knowledge base as a program uses it, the files that tests give it, and a scripted embedding model."""

import json
import os
import re
import zlib
from io import BytesIO
from pathlib import Path

import pytest
from reportlab.pdfgen.canvas import Canvas

from tests.support import programs
from tests.support.upstream import Answer

ROOT = Path(__file__).parents[2]
HANDBOOK = """# Handbook

## Returns

An order may be returned within 30 days.

## Travel

Book trains through the office.
"""
_SYNONYMS = {"railway": "trains", "rail": "trains"}


class Base:
    def __init__(self, api, name="handbook"):
        self.api, self.name, self.path = api, name, f"/knowledge-bases/{name}"

    @classmethod
    def create(cls, api, name="handbook", **fields):
        api.post("/knowledge-bases", {"name": name, **fields})
        return cls(api, name)

    def send(self, name, content, **settings):
        fields = {key: json.dumps(value) for key, value in settings.items()}
        return self.api.send("POST", f"{self.path}/documents", files={"file": (name, content)}, data=fields)

    def upload(self, name, content, **settings):
        response = self.send(name, content, **settings)
        assert response.status_code == 202, response.text
        return response.json()

    def settled(self, document):
        return self.api.get(f"{self.path}/documents/{document['id']}?wait=100")

    def add(self, name="handbook.md", content=HANDBOOK, **settings):
        return self.settled(self.upload(name, content, **settings))

    def change(self, document, **settings):
        return self.api.patch(f"{self.path}/documents/{document['id']}", settings)

    def fetch(self, url):
        return self.settled(self.api.post(f"{self.path}/documents", {"url": url}))

    def text(self, document):
        return self.api.get(f"{self.path}/documents/{document['id']}/text")["text"]

    def query(self, query, **fields):
        return self.api.post(f"{self.path}/query", {"query": query, **fields})

    def found(self, query, **fields):
        return [result["text"].rpartition("\n")[2] for result in self.query(query, **fields)["results"]]

    def sources(self, query, **fields):
        return sorted({result["document"] for result in self.query(query, **fields)["results"]})

    def refusal(self, query="returns"):
        return self.api.send("POST", f"{self.path}/query", {"query": query})

    @property
    def index(self):
        return self.api.get(self.path)["index"]


def embeds(request, dimensions=64):
    """Counts words, and knows a synonym or two."""
    data = []
    for index, text in enumerate(request.json["input"]):
        vector = [0.0] * dimensions
        for word in re.findall(r"\w+", text.lower()):
            vector[zlib.crc32(_SYNONYMS.get(word, word).encode()) % dimensions] += 1
        data.append({"index": index, "embedding": vector})
    return Answer({"data": data, "usage": {"prompt_tokens": 1000 * len(data)}})


def held(upstream):
    """Embeds once the upstream is released."""
    return lambda request: upstream.release.wait(60) and embeds(request)


def add_embedder(api, upstream, name="embedder"):
    """Each text costs 0.001."""
    upstream.default = embeds
    private = api.get("/egress")["allow_private"]
    api.apply(
        egress={"allow_private": [*private, upstream.host]},
        providers=[{"name": name, "kind": "openai_compatible", "base_url": f"{upstream.url}/v1"}],
        models=[{"name": name, "provider": name, "model": name, "kind": "embedding", "price": {"input": 1}}],
    )
    return name


def sections(count, word="clause"):
    """Markdown with that many chunks."""
    return "".join(f"# Part {number}\n\nThe {word} number n{number}.\n\n" for number in range(count))


def pdf(*pages, **options):
    """Each page is its lines, or a function that draws it. A line that begins with # is set larger."""
    canvas = Canvas(file := BytesIO(), invariant=True, **options)
    for page in pages:
        if callable(page):
            page(canvas)
        for number, line in enumerate([] if callable(page) else page):
            canvas.setFont("Helvetica", 18 if line.startswith("#") else 10)
            canvas.drawString(50, 780 - 14 * number, line.lstrip("# "))
        canvas.showPage()
    canvas.save()
    return file.getvalue()


def scanned(line):
    """A page for `pdf` that is only a picture of the line."""
    from PIL import Image, ImageDraw
    from reportlab.lib.utils import ImageReader

    picture = Image.new("L", (1240, 1754), "white")
    ImageDraw.Draw(picture).text((100, 150), line, font_size=44)
    return lambda canvas: canvas.drawImage(ImageReader(picture), 0, 0, 595, 842)


def public_data(part):
    """Documents and retrieval sets that others have published, and that are not kept here."""
    if not (folder := Path(os.environ.get("PUBLIC_DATA") or ROOT.parent / "shared" / "data") / part).exists():
        pytest.skip(f"There is no {part} in PUBLIC_DATA.")
    return folder


def json_lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def extras():
    """The variables that give a process the optional packages and a local model."""
    if not (folder := ROOT / ".cache" / "extras").joinpath("ok").exists():
        programs.unavailable("The extras are not installed. Run `make extras`.")
    return {"PYTHONPATH": str(folder / "packages"), "SOIT_MODELS_DIR": str(folder / "models")}
