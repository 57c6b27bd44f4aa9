"""Reading a text file in the encodings that editors and spreadsheets save."""

import re
from pathlib import Path

from bs4.dammit import UnicodeDammit

from ganshift.misc.errors import UserError


def read_text(path: Path, kind: str, most_megabytes: int) -> str:
    """With `\\n` for every line end. `kind` is what messages call the file."""
    if not path.is_file():
        raise UserError(f"There is no {kind} {path}. Check the path.")
    if path.stat().st_size > most_megabytes * 10**6:
        raise UserError(f"{path} is larger than the limit for a {kind}, {most_megabytes} MB.")
    # A byte order mark decides, and else the first of these that fits. Guessing misreads short UTF-8.
    content = path.read_bytes() or b"\n"  # the library warns of an empty file
    decoded = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup
    text = (decoded or "").replace("\r\n", "\n").replace("\r", "\n")
    if re.match(r"\s*<(!doctype|html|head|\?xml)", text, re.IGNORECASE):
        raise UserError(f"{path}, line 1: this is a web page, not a {kind}. Download the file again.")
    if "\0" in text:
        raise UserError(f"{path}, line 1: this is not text. Save the {kind} as plain text or CSV, in UTF-8.")
    return text
