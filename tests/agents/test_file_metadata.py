"""A model's provider gets what a picture or a PDF shows, and nothing that content safety could not read."""

import re
import zlib
from base64 import a85encode, b64decode
from io import BytesIO

import pypdfium2
import pytest
from PIL import Image, PngImagePlugin
from pypdf import PdfReader, PdfWriter
from pypdf.generic import ArrayObject, DecodedStreamObject, NameObject, StreamObject
from reportlab.lib.utils import ImageReader

from apps.core.data import packed
from apps.knowledge.parsing.media import copy_pdf, fit_picture
from tests.support.files import attachment, pages_of, png
from tests.support.knowledge import pdf
from tests.support.providers.media import media_in

HIDDEN = "zanzibar"


def picture(kind, **options):
    exif, text = Image.Exif(), PngImagePlugin.PngInfo()
    exif[0x010E] = HIDDEN
    text.add_text("Comment", HIDDEN)
    about = {"exif": exif, "comment": HIDDEN, "xmp": HIDDEN.encode(), "icc_profile": HIDDEN.encode()}
    Image.new("RGB", (30, 20), "red").save(file := BytesIO(), kind, pnginfo=text, **about, **options)
    return file.getvalue() + HIDDEN.encode()


def shows_hidden(data):
    return HIDDEN.encode() in data + b"".join(piece for one in packed.members_of(data) for piece in one)


def full_of_extras():
    def page(canvas):
        canvas.setAuthor(HIDDEN)
        canvas.drawString(72, 700, "An application to join the club.")
        canvas.drawImage(ImageReader(BytesIO(picture("JPEG"))), 72, 100, 300, 200)
        canvas.linkURL(f"https://example.com/{HIDDEN}", (72, 690, 200, 710))
        canvas.bookmarkPage("top")
        canvas.addOutlineEntry(HIDDEN, "top")
        canvas.acroForm.textfield(name="town", value="Lyon", x=72, y=600, width=300)
        canvas.textAnnotation("Check the date", Rect=(72, 500, 92, 520))

    writer = PdfWriter(clone_from=PdfReader(BytesIO(pdf(page))))
    writer.add_attachment("a.txt", HIDDEN.encode())
    (stream := DecodedStreamObject()).set_data(HIDDEN.encode())
    [first], extra = writer.pages, writer._add_object(stream)
    [photo] = (drawn := first["/Resources"]["/XObject"]).values()
    first[NameObject("/Metadata")] = photo.get_object()[NameObject("/Metadata")] = extra
    drawn[NameObject("/OfADeletedPage")] = extra
    writer.write(file := BytesIO())
    return file.getvalue()


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "WEBP", "GIF"])
def test_a_pictures_copy_has_only_its_pixels(kind):
    copy = b64decode(fit_picture(picture(kind))["content_base64"])

    shown = Image.open(BytesIO(copy))
    assert (shows_hidden(copy), shown.size, shown.getpixel((5, 5))[0] > 250) == (False, (30, 20), True)
    assert not shown.info.keys() & {"exif", "icc_profile", "comment", "xmp", "Comment"}


def test_a_model_gets_pages_pixels_and_comments_and_the_download_stays_whole(api, model):
    files = [
        attachment("a.pdf", "application/pdf", original := full_of_extras()),
        attachment(data=picture("PNG")[: -len(HIDDEN)]),
        attachment(data=png() + HIDDEN.encode()),
    ]

    run = api.run(attachments=files)

    sent = [one.data for one in media_in(model.received[-1].json)]
    assert [shows_hidden(one) for one in (original, *sent)] == [True, False, False, False]
    assert pages_of(sent[0])[0].split() == ["An", "application", "to", "join", "the", "club.", "Lyon"]
    red, green, _ = pypdfium2.PdfDocument(sent[0])[0].render().to_pil().getpixel((200, 642))
    assert (red > 250, green < 5) == (True, True)
    assert b"Page 1: Check the date" in model.received[-1].body
    assert api.send("GET", f"/runs/{run['id']}/files/{run['attachments'][0]['file_id']}").content == original


def jpeg_2000(**options):
    Image.new("RGB", (30, 20), "red").save(file := BytesIO(), "JPEG2000", comment=HIDDEN, **options)
    xml = b"\0\0\0\x10xml " + HIDDEN.encode()
    return re.sub(rb"(?s)(?=.{4}jp2c)", xml, file.getvalue()) + xml


def with_a_late_comment():
    start, mark, rest = picture("JPEG", progressive=True).rpartition(b"\xff\xda")
    return start + b"\xff\xfe\0\x0a" + HIDDEN.encode() + mark + rest


@pytest.mark.parametrize(
    ("filters", "make"),
    [
        (["/DCTDecode"], with_a_late_comment),
        (["/ASCII85Decode", "/DCTDecode"], lambda: a85encode(picture("JPEG")) + b"~>"),
        (["/FlateDecode", "/DCTDecode"], lambda: zlib.compress(picture("JPEG"))),
        (["/JPXDecode"], jpeg_2000),
        (["/JPXDecode"], lambda: jpeg_2000(no_jp2=True, tile_size=(16, 16))),
    ],
)
def test_a_photo_in_a_pdf_loses_its_metadata_and_still_shows(filters, make):
    writer = PdfWriter(clone_from=PdfReader(BytesIO(full_of_extras())))
    photo = next(iter(writer.pages[0]["/Resources"]["/XObject"].values())).get_object()
    StreamObject.set_data(photo, make())
    photo[NameObject("/Filter")] = ArrayObject(map(NameObject, filters))
    writer.write(file := BytesIO())

    copy = b64decode(copy_pdf(file.getvalue())["content_base64"])

    drawn = PdfReader(BytesIO(copy)).pages[0]["/Resources"]["/XObject"].values()
    [sent] = [one.get_object().get_data() for one in drawn if one.get_object()["/Subtype"] == "/Image"]
    assert HIDDEN.encode() not in sent
    red, green, _ = pypdfium2.PdfDocument(copy)[0].render().to_pil().getpixel((200, 642))
    assert (red > 250, green < 5) == (True, True)


def test_what_an_annotation_draws_is_among_the_text_to_screen():
    def page(canvas):
        canvas.drawString(72, 700, "An application to join the club.")
        canvas.acroForm.textfield(name="town", value=HIDDEN, x=72, y=600, width=300)

    # Its value and its appearance differ.
    data = pdf(page, pageCompression=0).replace(b"/V (zanzibar)", b"/V (anywhere)")

    copy = copy_pdf(data)

    assert (copy["notes"], copy["drawn"]) == ("Page 1: town: anywhere", HIDDEN)
