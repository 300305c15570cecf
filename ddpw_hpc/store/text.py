"""Reading the text files that users write."""


def is_utf16(raw: bytes) -> bool:
    return raw[:2] in (b"\xff\xfe", b"\xfe\xff")


def decode(raw: bytes) -> str:
    """Decode text as editors save it, and turn its line ends into newlines.

    It may have a byte-order mark, and be in UTF-8, UTF-16 or Windows' form of Latin-1.
    """
    try:
        text = raw.decode("utf-16" if is_utf16(raw) else "utf-8-sig")
    except UnicodeError:
        text = raw.decode("cp1252", "replace")
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")
