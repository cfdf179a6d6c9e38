"""The one rule for what is a secret, and so is never shown or copied."""

import re

_NAME = re.compile(
    r"passw|passphrase|passcode|passkey|pwd|(?<!by)(?<!com)pass(?![a-z])|(?<![a-z])pw(?![a-z])"
    r"|secret|token|credential|authorization|(api|access|private).?key",
    re.IGNORECASE,
)
_NAME_OF_A_PLACE = re.compile(r"((?<!pro)file|path|dir)$", re.IGNORECASE)
_NAME_OF_A_NUMBER = re.compile(r"(?i)max_?tokens|.*[_.-](count|limit|length|size|ttl|timeout|days|(re)?tries)")
_PATH = re.compile(r"/(etc|home|opt|root|run|srv|tmp|usr|var)(/|$)")
_IN_A_LIST = re.compile(r"(?:password|pwd)=(\S*)", re.IGNORECASE)

_WORD = r"""('[^'\n]+'|"[^"\n]+"|[^\s;&|<>)"'`]+)"""
_MORE_OPTIONS = r"[^\n;&|]{0,200}?[ ]"
# Each form has one group, which is the password. It is compiled on first use, since most commands never need it.
_LOGIN = rf"""(?ix)
      ://[^/\s:]*:([^/\s]+)@
    # Oracle's scott/tiger@db. A path can look like that, so a host with dots counts only where a login is likely.
    | (?:^|=["']?|jdbc:oracle:\w{{1,9}}:|\bconn(?:ect)?[ ]+)\w+/([^/\s]+)@(?!sha\d)
    | (?<![^\s"'])\w+/([^/\s]+)(?<!\[)@(?://|\$|(?!sha\d)[a-z]\w*+(?!\.))
    | \b(?:sqlplus|sqlldr|impdp|expdp|rman)(?:[ ]+(?:-\w+|target)){{0,4}}[ ]+["']?(?:userid=)?[\w${{}}]+
      /("[^"\s]+"|[^/\s@;&|<>)"'`]++)(?!/)
    | (?:(?<![\w./@-])|(?<=bin/))(?:mysql|mariadb)[a-z_-]*(?=[ ]){_MORE_OPTIONS}(?-i:-p(?!rint|rune|ath\b|erm\b)){_WORD}
    | \bsshpass[ ]+-p[ ]*{_WORD}
    | \bcurl(?=[ ]){_MORE_OPTIONS}(?:-u|--user)[ =]*["']?[\w.@${{}}-]+:{_WORD}
    | --password[ ]+(?![-\[]|password\b){_WORD}
    | (?:^|authorization:[ ]*)bearer[ ]{_WORD}
    | authorization:[ ]*basic[ ]{_WORD}
"""


def is_secret(name: str, value: str) -> bool:
    """By its name, or by a value with a login in it, as a URL or a connection string can have."""
    return is_secret_by_name(name, value) or bool(_IN_A_LIST.search(value) or re.search(_LOGIN, value))


def is_secret_by_name(name: str, value: str) -> bool:
    """`password_file` only says where a secret is, `MAX_TOKENS=4000` counts, and `pwd=/data` is a working folder."""
    if not (named := _NAME.search(name)) or _PATH.match(value):
        return False
    # In `password_for_zip_file`, the file is what the password is for.
    if _NAME_OF_A_PLACE.search(name) and not re.search(r"(?i)[_.-](for|of|to)[_.-]", name[named.end() :]):
        return False
    is_a_folder = name.lower() in ("pwd", "oldpwd") and value.startswith(("/", "./", "../"))
    return not is_a_folder and not (value.isdigit() and _NAME_OF_A_NUMBER.fullmatch(name))


def passwords_in(text: str) -> list[tuple[int, int]]:
    """Where the password of each login in a URL or a command line starts and ends."""
    return [found.span(found.lastindex or 0) for found in re.finditer(_LOGIN, text)]


def masked(text: str) -> str:
    """For a message that may quote a URL or a command line."""
    edges = [0, *(edge for span in passwords_in(text) for edge in span), len(text)]
    text = "***".join(text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
    return _IN_A_LIST.sub(lambda found: found[0].removesuffix(found[1]) + "***", text)
