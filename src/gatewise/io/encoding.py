"""From a file's bytes to its text."""

from pathlib import Path

import charset_normalizer

from gatewise.core.errors import InputError

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # In order of preference.
NOT_TEXT = "{} is not text in UTF-8, UTF-16 or Windows-1252. Save or unpack it as UTF-8 text."


def read_text(path: Path) -> str:
    """Return all of a small file."""
    try:
        return path.read_text(encoding_of(path))
    except UnicodeError:
        raise InputError(NOT_TEXT.format(path)) from None


def encoding_of(path: Path) -> str:
    with path.open("rb") as file:
        blocks = iter(lambda: file.read(1 << 20) + file.readline(1 << 24), b"")
        sample = next((block for block in blocks if not block.isascii()), b"")
        sample += file.read(len(sample) % 2 and b"\0" in sample)  # End on a whole UTF-16 unit.
    matches = charset_normalizer.from_bytes(
        sample, cp_isolation=_ENCODINGS, threshold=float("inf"), preemptive_behaviour=False
    )
    fitting = [name for match in matches for name in match.could_be_from_charset]
    if not fitting:
        raise InputError(NOT_TEXT.format(path))
    return min(fitting, key=_ENCODINGS.index).replace("utf_8", "utf_8_sig")
