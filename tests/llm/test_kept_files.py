"""What each provider is sent of a run's pictures and PDFs."""

import json
import os
from io import BytesIO

import pytest
from PIL import Image

from apps.knowledge.parsing.media import fit_picture
from tests.support.clouds import use_cloud
from tests.support.dialects import add_fallback, use, use_current
from tests.support.files import attachment, noise, pages_of, png
from tests.support.knowledge import pdf
from tests.support.providers import Provider, Turn
from tests.support.providers.media import media_in
from tests.support.upstream import Answer

INVOICE = pdf(["Invoice 7 is due in March."])
DRAWING = pdf(lambda canvas: canvas.circle(100, 100, 50))


def document(data=INVOICE):
    return attachment("Rechnung (März).pdf", "application/pdf", data)


def sent(model):
    """Each picture's bytes, and the text of each PDF's pages."""
    found = media_in(model.received[-1].json)
    return [(kind, pages_of(data) if kind == "application/pdf" else data) for kind, data, _ in found]


def saved(picture, kind, **options):
    picture.save(file := BytesIO(), kind, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    "kind", ["openai", "azure", "anthropic", "gemini", "openrouter", "bedrock", "vertex", "nova"]
)
def test_each_provider_takes_the_files_in_every_turn(api, model, issuer, kind):
    if kind in ("bedrock", "vertex", "nova"):
        use_cloud(api, model, issuer, *(("bedrock", "us.amazon.nova-pro-v1:0") if kind == "nova" else [kind]))
    else:
        use_current(api, model, kind)
    model.will(Turn("", ("lookup", {"order": "7"})))

    runs = [api.run(attachments=[attachment(), document()], thread_id="t"), api.run(thread_id="t")]

    assert ([run["error"] for run in runs], model.refusals) == ([None, None], [])
    assert sent(model) == [("image/png", png()), ("application/pdf", pages_of(INVOICE))]
    assert b"due in March" not in model.received[-1].body


def test_pictures_that_a_provider_would_refuse_are_made_to_fit(api, model):
    frames = [Image.new("P", (20, 20), colour) for colour in ("red", "blue")]
    photo, gif = noise(1200), saved(frames[0], "GIF", save_all=True, append_images=frames[1:])
    files = [attachment(data=photo), attachment(data=png(18, 9000)), attachment("a.gif", "image/gif", gif)]
    use_current(api, model, "anthropic")
    model.default = Answer({"error": {"message": "Overloaded"}}, 529)

    with Provider() as other:
        add_fallback(api, other, "gemini")
        run = api.run(attachments=files)

    assert (run["error"], model.refusals, other.refusals, sent(model)) == (None, [], [], sent(other))
    assert [Image.open(BytesIO(data)).height for _, data in sent(model)] == [1200, 8000, 20]
    assert api.send("GET", f"/runs/{run['id']}/files/{run['attachments'][0]['file_id']}").content == photo


def test_a_large_photo_keeps_its_way_up():
    exif = Image.Exif()
    exif[0x0112] = 6
    photo = Image.frombytes("RGB", (3000, 1500), os.urandom(3 * 3000 * 1500))

    fitted = fit_picture(saved(photo, "JPEG", quality=95, exif=exif))

    [shown] = media_in({"url": f"data:{fitted['media_type']};base64,{fitted['content_base64']}"})
    assert (shown.media_type, Image.open(BytesIO(shown.data)).size) == ("image/jpeg", (1414, 2828))


@pytest.mark.parametrize(("kind", "name"), [("openai", "gpt-3.5-turbo"), ("deepseek", "deepseek-v4-pro")])
def test_a_model_that_takes_only_text_reads_a_pdf_and_is_not_asked_about_a_picture(api, model, kind, name):
    use(api, model, kind, model=name)

    picture, drawing = (
        api.run(attachments=[one], thread_id="t") for one in (attachment(), document(DRAWING))
    )
    assert model.received == []
    assert "fast does not take pictures, so it cannot be shown shot.png" in picture["error"]["message"]
    assert "is a PDF with no text" in drawing["error"]["message"]

    assert api.run(attachments=[document()], thread_id="t")["status"] == "succeeded"
    assert (sent(model), b"Invoice 7 is due in March." in model.received[-1].body) == ([], True)


def test_a_chat_goes_on_with_a_model_that_cannot_see_its_earlier_files(api, model):
    assert api.run(attachments=[attachment(), document(DRAWING)], thread_id="t")["status"] == "succeeded"
    assert sent(model) == [("image/png", png()), ("application/pdf", [""])]
    use(api, model, "openai", model="gpt-3.5-turbo")

    assert api.run(thread_id="t")["status"] == "succeeded"
    assert (sent(model), model.received[-1].body.count(b"was left out")) == ([], 2)


def test_pdfs_that_a_provider_has_no_room_for_go_as_text(api, model, issuer):
    use_current(api, model, "anthropic")
    long = document(pdf(*([f"Clause {word} applies."] for word in map(hex, range(101)))))
    assert (api.run(attachments=[long])["error"], sent(model)) == (None, [])
    assert b"Clause 0x64 applies." in model.received[-1].body

    use_cloud(api, model, issuer, "bedrock", "us.amazon.nova-pro-v1:0")
    assert (api.run(attachments=[document()] * 2)["error"], len(sent(model))) == (None, 1)


def test_a_long_chat_shows_its_newest_pictures(api, model):
    pictures = [png(width) for width in range(1, 31)]

    for start in (0, 10, 20):
        api.run(attachments=[attachment(data=one) for one in pictures[start : start + 10]], thread_id="t")

    assert [data for _, data in sent(model)] == pictures[10:]
    assert json.dumps(model.received[-1].json).count("to make room for newer files") == 10


def test_a_budget_counts_each_picture_and_each_page(api, model):
    use_current(api, model, "anthropic", price={"input": 1, "output": 0})
    api.apply(budgets=[{"name": "cap", "amount": "0.05"}])
    # These few bytes are 30 pictures of up to 4,800 tokens each.
    pages = document(pdf(*[["A"]] * 30))

    runs = [
        api.run(attachments=files) for files in ([pages], [attachment()] * 10, [attachment(data=noise())])
    ]

    assert [(run["error"] or {}).get("code") for run in runs] == ["BUDGET_EXCEEDED", "BUDGET_EXCEEDED", None]
    assert len(model.received) == 1
