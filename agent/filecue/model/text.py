"""Names, numbers and times as they are shown."""

import os
import re
import unicodedata
from collections.abc import Iterable
from datetime import UTC, datetime

# Controls, line and paragraph separators, bidirectional overrides, and the bytes of names that are not UTF-8.
_UNSAFE = r"\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff"
UNSEEN = r"[\xa0\xad\u2002-\u200b\u202f\u2060\ufeff]"
_SHORT = {"\\": "\\\\", "\n": "\\n", "\r": "\\r", "\t": "\\t"}


def _escape(match: re.Match[str]) -> str:
    char = match[0]
    raw = char.encode(errors="surrogateescape" if "\udc80" <= char <= "\udcff" else "surrogatepass")
    return _SHORT.get(char) or "".join(f"\\x{byte:02x}" for byte in raw)


def show(name: str | os.PathLike[str]) -> str:
    """A name on one harmless line, from which `printf %b` gets the original back."""
    text = os.fspath(name)
    return text if text.isprintable() and "\\" not in text else re.sub(rf"[\\{_UNSAFE}]", _escape, text)


def one_line(text: str) -> str:
    """Text that cannot forge a line or steer a terminal. What `show` returned stays as it is."""
    return text if text.isprintable() else re.sub(f"[{_UNSAFE}]", _escape, text)


def composed(text: str) -> str:
    """With each accent and its letter as one character. macOS sends them as two, which look the same."""
    return unicodedata.normalize("NFC", text)


def spellings(name: str) -> list[str]:
    """The name as it is, and then with its accents composed and decomposed, as far as those differ."""
    return [*dict.fromkeys((name, composed(name), unicodedata.normalize("NFD", name)))]


def unseen_in(text: str) -> str | None:
    """The first character that passes for a space or for nothing, as text from a web page or a document has."""
    if not (found := re.search(UNSEEN, text)):
        return None
    return f"a {unicodedata.name(found[0]).lower()} (U+{ord(found[0]):04X})"


def with_cause(message: str, typed: str, subject: str = "it") -> str:
    """A complaint about something that may look right."""
    return f"{message}; {subject} has {unseen} in it" if (unseen := unseen_in(typed)) else message


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f}ms" if seconds else "0s"
    if seconds < 60:
        return f"{round(seconds, 1):g}s"
    parts, rest = [], round(seconds)
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60), ("s", 1)):
        number, rest = divmod(rest, length)
        parts.append(f"{number}{unit}" if number else "")
    return "".join(parts)


def size(number: int) -> str:
    for unit, length in (("GiB", 2**30), ("GB", 10**9), ("MiB", 2**20), ("MB", 10**6), ("KiB", 2**10), ("KB", 1000)):
        if number >= length and number % length == 0:
            return f"{number // length} {unit}"
    return count(number, "byte")


def rough_size(number: int) -> str:
    for unit, length in (("TB", 10**12), ("GB", 10**9), ("MB", 10**6), ("KB", 1000)):
        if number >= length:
            return f"{number / length:.1f} {unit}"
    return f"{number} B"


def describe_exit(code: int) -> str:
    return f"exited with {code}" if code >= 0 else f"was killed by signal {-code}"


def instant(moment: datetime | float) -> str:
    moment = moment if isinstance(moment, datetime) else datetime.fromtimestamp(moment, UTC)
    return moment.isoformat(timespec="microseconds").replace("+00:00", "Z")


def suggestion(word: str, valid: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest valid one, or else all of a few."""
    import difflib

    names = {name.lower(): name for name in valid}
    if close := difflib.get_close_matches(word.lower(), names, n=1):
        return f'; did you mean "{names[close[0]]}"?'
    return f"; choose from {', '.join(names.values())}" if 0 < len(names) <= 40 else ""
