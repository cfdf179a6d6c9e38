"""A program that sends one message. Apprise is as large as the whole agent, which therefore never imports it.

Its orders are JSON in FILECUE_MESSAGE. Its last line is "ok" or else what went wrong.
"""

import json
import logging
import logging.handlers
import os
import re
import sys
from urllib.parse import unquote


def without_secrets(text: str, url: str) -> str:
    """Any word of a URL but its scheme and keys may be a password or a token, and some services quote them."""
    rest = re.sub(r"[?&][a-z_]{1,12}=", " ", url.partition("://")[2])
    words = sorted(set(re.findall(r"[^\W_]+", f"{rest} {unquote(rest)}")), key=len, reverse=True)
    anywhere, alone = (re.escape(word) for word in words if len(word) > 5), (rf"\b{word}\b" for word in words)
    return re.sub("|".join((*anywhere, *alone)), "***", text) if words else text


def send(url: str, agent: int, message: dict[str, str]) -> str | None:
    import apprise

    complaints = logging.handlers.BufferingHandler(1000)
    complaints.setLevel(logging.WARNING)
    logging.getLogger("apprise").addHandler(complaints)
    services = apprise.Apprise(url)
    if len(services) != 1:  # If one of two failed, each further try would repeat the other's message.
        unusable = "Apprise cannot use its URL; mail begins mailto:// or mailtos://, and a webhook json:// or jsons://"
        return "it has several URLs; give each its own notifier" if services else unusable
    if "overflow=" not in url:  # A service that refuses a long message would do so for ever.
        services[0].overflow_mode = apprise.OverflowMode.TRUNCATE
    if not message:
        return None
    if os.getppid() != agent:  # It has crashed while Apprise was loading, and the next agent sends this message.
        return "the agent has gone"
    # Chat services ring everybody for these, and a file's name can have them.
    title, body = (
        re.sub(r"@(?=(everyone|here|channel|all|room)\b)", "@\u200b", message[key]) for key in ("title", "body")
    )
    if services.notify(body, title, message["type"], body_format=apprise.NotifyFormat.TEXT):
        return None
    return without_secrets(complaints.buffer[0].getMessage(), url)[:300] if complaints.buffer else "it was refused"


def main() -> None:
    orders = json.loads(os.environb.pop(b"FILECUE_MESSAGE"))
    sys.path[:] = filter(os.path.isabs, orders.pop("path"))
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # A traceback could quote the URL.
    answer = send(orders.pop("url"), orders.pop("agent"), orders) or "ok"
    os.write(1, b"\n" + " ".join(answer.split()).encode(errors="replace"))


if __name__ == "__main__":
    main()
