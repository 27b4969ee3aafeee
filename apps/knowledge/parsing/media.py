"""The parser process's jobs for a file that a model is shown and not only read as text."""

from base64 import b64encode
from collections.abc import Callable
from io import BytesIO
from typing import Any

#: The least that any provider takes: 5 MB of base64, and 8,000 pixels a side.
MAX_PICTURE_BYTES, MAX_SIDE = 3_700_000, 8000
#: Providers scale a picture down to about this anyway.
_FITTED_PIXELS = 4_000_000
_FORMATS = ("PNG", "JPEG", "GIF", "WEBP")


def fit_picture(data: bytes) -> dict[str, Any]:
    """A copy of the pixels alone that every provider takes, with its `media_type`."""
    from PIL import Image, ImageFile, ImageOps

    # A browser shows a picture that lacks its last bytes.
    ImageFile.LOAD_TRUNCATED_IMAGES = True
    picture: Image.Image = Image.open(BytesIO(data), formats=_FORMATS)
    is_a_photo = picture.format in ("JPEG", "MPO")
    if picture.mode == "I;16":
        picture = picture.point(lambda level: level / 256).convert("L")
    scale = min(1, (_FITTED_PIXELS / (picture.width * picture.height)) ** 0.5, MAX_SIDE / max(picture.size))
    if picture.has_transparency_data:
        picture = ImageOps.exif_transpose(picture)
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    elif picture.mode in ("P", "1"):
        # These would be scaled by dropping pixels.
        picture = picture.convert("RGB")
    picture.thumbnail((max(1, picture.width * scale), max(1, picture.height * scale)))
    picture = ImageOps.exif_transpose(picture).convert("RGB")
    # Pillow would write some of it into the copy.
    picture.info.clear()
    # PNG keeps a screenshot's letters sharp, where it is small enough.
    for kind, quality in [*([] if is_a_photo else [("PNG", 0)]), ("JPEG", 88), ("JPEG", 50)]:
        picture.save(saved := BytesIO(), kind, quality=quality)
        if saved.tell() <= MAX_PICTURE_BYTES // 2:
            break
    return {"media_type": f"image/{kind.lower()}", "content_base64": b64encode(saved.getvalue()).decode()}


def skim_pdf(data: bytes) -> dict[str, Any]:
    from apps.knowledge.parsing import pdf

    return pdf.skim(data)


def copy_pdf(data: bytes) -> dict[str, Any]:
    from apps.knowledge.parsing import pdf_pages

    return pdf_pages.copy_of(data)


JOBS: dict[str, Callable[[bytes], dict[str, Any]]] = {
    "fit_picture": fit_picture,
    "skim_pdf": skim_pdf,
    "copy_pdf": copy_pdf,
}
