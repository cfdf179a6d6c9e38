"""The one rule for what is a secret, and so is never shown or copied."""

import re

_NAME = re.compile(
    r"(passw|passphrase|passcode|passkey|pwd|(?<!by)(?<!com)pass(?![a-z])|(?<![a-z])pw(?![a-z])"
    r"|secret|token|credential|authorization|(api|access|private).?key)"
    r"(?!.*((?<!pro)file|path|dir)$)",  # A name such as `password_file` only says where a secret is.
    re.IGNORECASE,
)
_VALUE = re.compile(r"://[^/\s:]*:[^/\s]*@|(password|pwd)=|^\w+/[^/\s]+@\w|^bearer \S+$", re.IGNORECASE)


def is_secret(name: str, value: str) -> bool:
    """By its name, or by a value with a login in it, as a URL or a connection string can have."""
    return bool(_NAME.search(name) or _VALUE.search(value))
