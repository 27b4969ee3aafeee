import os
from base64 import b64encode

from tests.support.files import attachment, png
from tests.support.knowledge import pdf

PICTURE = f"data:image/png;base64,{b64encode(png()).decode()}"


def parts_sent(model, message=-1):
    return model.received[-1].json["messages"][message]["content"]


def download(api, run, index=0):
    return api.send("GET", f"/runs/{run['id']}/files/{run['attachments'][index]['file_id']}")


def noise():
    """A picture that is too large to be kept in a row."""
    return png(300, 300, [os.urandom(900) for _ in range(300)])


def test_a_model_is_shown_a_picture_and_a_pdf_and_reads_other_documents(api, model):
    invoice = pdf(["Invoice 7 is due in March."])
    files = [
        attachment(),
        attachment("invoice.pdf", "application/pdf", invoice),
        attachment("notes.html", "text/html", "<html><h1>Notes</h1><p>Call the shop.</p></html>"),
    ]

    run = api.run("What is due?", attachments=files)

    assert (run["status"], run["input"], run["untrusted"]) == ("succeeded", "What is due?", True)
    as_data = f"data:application/pdf;base64,{b64encode(invoice).decode()}"
    assert parts_sent(model) == [
        {"type": "text", "text": "The file shot.png (image/png):"},
        {"type": "image_url", "image_url": {"url": PICTURE}},
        {"type": "text", "text": "The file invoice.pdf (application/pdf):"},
        {"type": "file", "file": {"filename": "document.pdf", "file_data": as_data}},
        {"type": "text", "text": "The file notes.html (text/html):\n\nNotes\n\nCall the shop."},
        {"type": "text", "text": "What is due?"},
    ]
    assert [(one["name"], one["size"]) for one in run["attachments"][:2]] == [
        ("shot.png", len(png())),
        ("invoice.pdf", len(invoice)),
    ]
    assert download(api, run, 1).content == invoice
