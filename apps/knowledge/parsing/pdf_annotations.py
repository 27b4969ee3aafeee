"""Reads what a PDF's page says outside its text: the values in its form, and its comments."""

from collections.abc import Callable, Iterator
from ctypes import POINTER, cast, create_string_buffer
from functools import partial
from typing import Any

from pypdfium2 import raw


def texts_on(page: Any) -> Iterator[str]:
    """Call the document's `init_forms` before the page is opened, or its form is left out."""
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        if annotation := raw.FPDFPage_GetAnnot(page, index):
            try:
                text = _text_of(annotation, page.formenv)
            finally:
                raw.FPDFPage_CloseAnnot(annotation)
            if text:
                yield text


def _text_of(annotation: Any, form: Any) -> str:
    kind = raw.FPDFAnnot_GetSubtype(annotation)
    # A pop-up repeats its comment, and a link's words describe it for a screen reader.
    if kind in (raw.FPDF_ANNOT_POPUP, raw.FPDF_ANNOT_LINK):
        return ""
    if kind != raw.FPDF_ANNOT_WIDGET:
        return _string(partial(raw.FPDFAnnot_GetStringValue, annotation, b"Contents"))
    if not form:
        return ""
    is_a_box = raw.FPDFAnnot_GetFormFieldType(form, annotation) in (
        raw.FPDF_FORMFIELD_CHECKBOX,
        raw.FPDF_FORMFIELD_RADIOBUTTON,
    )
    if is_a_box and not raw.FPDFAnnot_IsChecked(form, annotation):
        return ""
    label, name, value = (
        _string(partial(read, form, annotation))
        for read in (
            raw.FPDFAnnot_GetFormFieldAlternateName,
            raw.FPDFAnnot_GetFormFieldName,
            raw.FPDFAnnot_GetFormFieldValue,
        )
    )
    return f"{label or name}: {value}" if value else ""


def _string(fill: Callable[[Any, int], int]) -> str:
    """PDFium first gives a string's size, and then fills a buffer with it."""
    buffer = create_string_buffer(size := fill(None, 0))
    fill(cast(buffer, POINTER(raw.FPDF_WCHAR)), size)
    return buffer.raw[:-2].decode("utf-16-le", "replace").strip()
