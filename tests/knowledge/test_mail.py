import base64
import struct
from email.message import EmailMessage

import pytest
from oxmsg.storage import Storage, Stream

from apps.knowledge.parsing.blocks import Findings, Unreadable
from tests.support.documents import parse, sample, text_of

WORDS = "Die Größe der Lieferung für München ändert sich, und zwar schon im nächsten Monat. " * 2
HEAD = "Größe 北京\n\nFrom: Büro <office@example.com>"


def mail(text=WORDS, **options):
    message = EmailMessage()
    message["Subject"], message["From"] = "Größe 北京", "Büro <office@example.com>"
    message.set_content(text, **options)
    return message


@pytest.mark.parametrize("name", ["a.eml", "a.txt", "a"])
@pytest.mark.parametrize("encoding", ["base64", "quoted-printable", "8bit"])
@pytest.mark.parametrize(("subtype", "charset"), [("plain", "iso-8859-1"), ("html", "utf-8")])
def test_a_mail_of_one_part_gives_its_text_however_that_is_encoded(name, encoding, subtype, charset):
    data = bytes(mail(subtype=subtype, charset=charset, cte=encoding))
    assert text_of(data, name, findings := Findings()) == f"{HEAD}\n\n{WORDS.strip()}"
    assert findings == Findings("eml")


@pytest.mark.parametrize(
    ("text", "charset"), [("田中さんは営業部です", "iso-2022-jp"), ("Мир", "koi8-r"), ("", "utf-8")]
)
def test_a_mail_is_read_in_the_encoding_that_it_names(text, charset):
    assert text_of(bytes(mail(text, charset=charset))) == f"{HEAD}\n\n{text}".strip()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_mail_that_an_editor_saved_again_is_still_a_mail(encoding):
    data = ("\n" + bytes(mail(cte="base64")).decode()).replace("\n", "\r\n").encode(encoding)
    assert text_of(data) == f"{HEAD}\n\n{WORDS.strip()}"


@pytest.mark.parametrize(("html", "text"), [("<b>Rich</b>", "Rich"), ("<img src=cid:a>", "Plain")])
def test_only_one_form_of_a_mails_text_is_read(html, text):
    message = mail("Plain")
    message.add_alternative(html, subtype="html")
    assert text_of(bytes(message)) == f"{HEAD}\n\n{text}"


@pytest.mark.parametrize("written", [b"BASE64 ", b"base64;", b'"base64" (as usual)'])
def test_a_part_is_decoded_however_its_encoding_is_written(written):
    assert text_of(bytes(mail(cte="base64")).replace(b"base64", written)) == f"{HEAD}\n\n{WORDS.strip()}"


def test_attachments_are_read_or_named_with_the_reason_why_not():
    message, findings = mail("See these."), Findings()
    for name, data in {"Übersicht.odt": sample("text.odt"), "cut.odt": sample("text.odt")[:900]}.items():
        message.add_attachment(data, "application", "octet-stream", filename=name)
    message.add_attachment(b"\x89PNG", "image", "png", filename="logo.png", cid="<logo>")
    message.add_attachment(mail("Forwarded.", cte="base64"))

    pieces = parse(bytes(message), findings=findings)

    assert [piece.heading.removeprefix("Größe 北京") for piece in pieces] == [
        "",
        " > Attachment: Übersicht.odt",
        " > Attachment: Übersicht.odt > Leave",
        " > Größe 北京",
    ]
    assert pieces[-1].text.endswith("Forwarded.")
    [warning] = findings.warnings
    assert warning.startswith("The file 'cut.odt' inside it is left out. The document is damaged")


def test_a_forwarded_mail_is_decoded_even_where_the_standard_forbids_its_encoding():
    head = b"Content-Type: message/rfc822\nContent-Transfer-Encoding: base64\n\n"
    assert text_of(head + base64.encodebytes(bytes(mail("Inside.")))) == f"{HEAD}\n\nInside."


def test_mail_inside_mail_is_followed_only_so_far():
    data = b"The core."
    for _ in range(7):
        (message := mail("Layer.")).add_attachment(data, "application", "octet-stream", filename="a.eml")
        data = bytes(message)
    assert text_of(data, findings=(findings := Findings())).count("Layer.") == 6
    assert "Upload it by itself" in findings.warnings[0]


def test_a_mailbox_gives_each_mail():
    start = b"From office@example.com Sun Mar  1 09:00:00 2026\n"
    data = b"\n".join(start + bytes(mail(text, cte="base64")) for text in ("One.", "Two."))
    assert [piece.text.strip() for piece in parse(data)] == [f"{HEAD}\n\nOne.", f"{HEAD}\n\nTwo."]


def test_a_web_archive_gives_its_page_and_not_its_styles_or_pictures():
    page = EmailMessage()
    page["From"], page["Subject"] = "<Saved by Blink>", "Prices"
    page.set_content("<h1>Größe</h1>", subtype="html", cte="quoted-printable")
    page.add_related("p { color: red }", subtype="css")
    page.add_related(b"\x89PNG", "image", "png")
    assert (text_of(bytes(page), "a.mhtml", findings := Findings()), findings.warnings) == ("Größe", [])


def test_a_mail_that_was_cut_short_says_so():
    (message := mail("Plain")).add_attachment(WORDS, filename="a.txt")
    assert "Plain" in text_of(bytes(message)[:-90], findings=(findings := Findings()))
    assert "cut short" in findings.warnings[-1]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("MIME-Version: 1.0\nContent-Type: application/pkcs7-mime\n\nMIAG", "encrypted"),
        ("MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=a\n\n--b\n\nSGVsbG8=", "damaged"),
        ("MIME-Version: 1.0\n\n-----BEGIN PGP MESSAGE-----\n\nhQEM", "encrypted"),
        ("Pasted below\n\nMIME-Version: 1.0\nContent-Transfer-Encoding: base64\n\nSGVsbG8=", "as EML"),
    ],
)
def test_a_mail_that_cannot_be_decoded_is_refused(data, cause):
    with pytest.raises(Unreadable, match=cause):
        parse(data)


def test_an_outlook_message_gives_its_headers_text_and_attachments():
    body, attachment = parse(sample("mail.msg"), findings=(findings := Findings()))

    assert body.text.strip() == (
        'Größe 北京\n\nFrom: "Support" <support@example.com>\nTo: Sales <sales@example.com>\n'
        "Cc: audit@example.com\nDate: Sun, 01 Mar 2026 09:00:00 +0000\n\n"
        "Sample für Москва\n\nEU | Paris\nEU | Rome"
    )
    assert attachment.text.strip() == "Attachment: prices.csv\n\nItem | Price\nTea | 3"
    assert ["'scan.png'" in warning for warning in findings.warnings] == [True]


@pytest.mark.parametrize("gone", [["02011310"], ["02011310", "1f000010"]], ids=["plain", "RTF"])
def test_an_outlook_message_with_no_html_gives_the_text_that_it_has(gone):
    data = sample("mail.msg")
    for tag in map(bytes.fromhex, gone):
        # A property's tag is its type and its id. This gives it an id that nothing reads.
        assert data.count(tag) == 1
        data = data.replace(tag, tag[:3] + b"\x66")
    assert "Sample für Москва" in text_of(data)


@pytest.mark.parametrize(
    ("subject", "label", "encoding"),
    [
        ("朱镕基", "gb2312", "gbk"),
        ("通知", "gbk", "gbk"),
        ("똠방", "ks_c_5601-1987", "cp949"),
        ("สวัสดี", "windows-874", "cp874"),
        ("שלום", "iso-8859-8-i", "iso-8859-8"),
        ("€ 5", "iso-8859-1", "cp1252"),
        ("お見積り", "iso-2022-jp", "iso-2022-jp"),
    ],
)
def test_a_subject_is_read_in_the_encoding_that_its_program_meant(subject, label, encoding):
    word = base64.b64encode(subject.encode(encoding)).decode()
    assert text_of(f"Subject: Re: =?{label}?B?{word}?=\n\nText", "a.eml") == f"Re: {subject}\n\nText"


def mime(kind, *bodies):
    body = "".join(f"--B\n{one}\n" for one in bodies) + "--B--" if "multipart" in kind else bodies[0]
    return f"MIME-Version: 1.0\nContent-Type: {kind}; boundary=B\n\n{body}"


FORWARDED = "Content-Type: message/rfc822\nContent-Transfer-Encoding: quoted-printable\n\n"
SEALED = "Subject: Sealed\nMIME-Version: 1.0\nContent-Type: application/pkcs7-mime\n\nMIAG\n"
IN_MAILBOX = "From a@example.com Mon Jan  5 09:00:00 2026\n"


@pytest.mark.parametrize(
    ("data", "text"),
    [
        (
            mime("text/plain; format=flowed; delsp=yes", "Liefe \nrung und  \nmehr\nEnde"),
            "Lieferung und mehr\nEnde",
        ),
        (mime("text/plain", "Hi\n\nbegin 644 a.txt\n#0V%T\n`\nend\n"), "Hi\n\nAttachment: a.txt\n\nCat"),
        (mime("multipart/alternative", "\nWhole", "Content-Type: text/watch-html\n\n<b>Short</b>"), "Whole"),
        (
            mime(
                "multipart/mixed",
                FORWARDED + "Content-Type: text/plain; charset=3Dutf-8\n\nGr=C3=B6=\n=C3=9Fe",
            ),
            "Größe",
        ),
    ],
    ids=["flowed", "uuencoded", "for a watch", "quoted-printable"],
)
def test_no_form_of_mail_is_read_as_its_encoding(data, text):
    assert text_of(data) == text


@pytest.mark.parametrize(
    "data",
    [
        mime("multipart/mixed", "\nPlain", f"Content-Type: message/rfc822\n\n{SEALED}"),
        f"{IN_MAILBOX}{SEALED}\n{IN_MAILBOX}MIME-Version: 1.0\n\nPlain",
    ],
)
def test_one_sealed_mail_among_others_is_left_out_by_name(data):
    assert text_of(data, findings=(findings := Findings())) == "Plain"
    assert "'Sealed' inside it is left out. The mail is encrypted" in findings.warnings[0]


def outlook_item(path, header_bytes, texts, *inner):
    listing = bytes(header_bytes) + b"".join(struct.pack("<HH12x", 0x1F, key) for key in texts)
    streams = [Stream(f"__substg1.0_{key:04X}001F", text.encode("utf-16-le")) for key, text in texts.items()]
    return Storage(path, (Stream("__properties_version1.0", listing), *streams), inner)


def test_a_message_that_is_attached_in_outlook_is_read(monkeypatch):
    inner = outlook_item("__substg1.0_3701000D", 24, {0x37: "Offer", 0x1000: "Ten crates"})
    outer = outlook_item("", 32, {0x37: "FW"}, outlook_item("__attach_version1.0_#0", 8, {}, inner))
    # This stands in for the container, which the tests have no library to write.
    monkeypatch.setattr(Storage, "from_ole", lambda _: outer)

    [piece] = parse(sample("mail.msg"))

    assert (piece.heading, piece.text.endswith("Ten crates")) == ("FW > Offer", True)


@pytest.mark.parametrize(("key", "page", "subject"), [(0x3FDE, 1251, "Счёт"), (0x3FFD, 950, "報價")])
def test_an_old_outlook_message_is_read_in_the_code_page_that_it_names(monkeypatch, key, page, subject):
    listing = bytes(32) + struct.pack("<HH12xHH4xI4x", 0x1E, 0x37, 3, key, page)
    streams = (
        Stream("__properties_version1.0", listing),
        Stream("__substg1.0_0037001E", subject.encode(f"cp{page}")),
    )
    monkeypatch.setattr(Storage, "from_ole", lambda _: Storage("", streams, ()))

    assert text_of(sample("mail.msg")) == subject
