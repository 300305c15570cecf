"""Reading the text files that users write."""


def is_utf16(raw: bytes) -> bool:
    return raw[:2] in (b"\xff\xfe", b"\xfe\xff")


def decode(raw: bytes) -> str:
    """Text as editors save it: with a byte-order mark, in UTF-16 or Latin-1, with any line ends."""
    try:
        text = raw.decode("utf-16" if is_utf16(raw) else "utf-8-sig")
    except UnicodeError:
        text = raw.decode("cp1252", "replace")
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")
