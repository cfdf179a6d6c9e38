"""XML elements that remember what has been read of them, so that all the rest can be named."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element

from filecue.model import values

# What only concerns JobScheduler's own bookkeeping, display and logs. All else that is not read gets named.
_COSMETIC_ATTRIBUTES = {"name", "title", "visible", "order", "replace", "log_append", "separate_process"}
_COSMETIC_ELEMENTS = {"description", "note", "log_level", "history", "history_on_process", "history_with_log"}
# Switches, each with the setting in which JobScheduler does what filecue does anyway.
_AS_IN_FILECUE = {
    "stop_on_error": False,
    "orders_recoverable": True,
    "distributed": False,
    "suspend": False,
    "suspended": False,
    "temporary": False,
    "force_idle_timeout": False,
    "delay": False,
}


class Unfit(Exception):
    """Why something cannot carry over."""


class Tag:
    """An attribute counts as read once it has been asked for, and a child once it has been handed out."""

    def __init__(self, element: Element) -> None:
        self.name, self.text, self.tail = element.tag, element.text or "", element.tail or ""
        self._attributes, self._children = element.attrib, [Tag(child) for child in element]
        self._asked: set[str] = set()
        self._is_handed_out = self._is_settled = False

    def raw(self, attribute: str) -> str | None:
        self._asked.add(attribute)
        return self._attributes.get(attribute)

    def get(self, attribute: str) -> str:
        return (self.raw(attribute) or "").strip()

    def switch(self, attribute: str, default: bool = False) -> bool:
        try:
            return values.switch(self.get(attribute) or str(default))
        except ValueError:
            raise Unfit(f"{attribute} is {self.get(attribute)}, which is neither yes nor no") from None

    def number(self, attribute: str) -> int | None:
        try:
            return values.whole(0, 2**31)(self.get(attribute)) if self.get(attribute) else None
        except ValueError:
            raise Unfit(f"{attribute} is {self.get(attribute)}, which is no whole number") from None

    def ignore(self, *attributes: str) -> None:
        """They need no naming: they make no difference, or a note covers them."""
        self._asked.update(attributes)

    def peek(self, name: str) -> list["Tag"]:
        """Children, which do not count as read by this."""
        return [child for child in self._children if child.name == name]

    def children(self, *names: str) -> list["Tag"]:
        """Those with one of these names, or all."""
        found = [child for child in self._children if child.name in names or not names]
        for child in found:
            child._is_handed_out = True
        return found

    def take(self, *names: str) -> list["Tag"]:
        """Remove children that are objects in their own right, and so answer for what is unread in them."""
        found = self.children(*names)
        self._children = [child for child in self._children if child.name not in names]
        return found

    def settle(self) -> None:
        """Nothing in it needs naming: it makes no difference, or a note covers the whole of it."""
        self._is_settled = self._is_handed_out = True

    def unread(self, *, is_top: bool = True) -> Iterator[str]:
        if self._is_settled:
            return
        state = f' state="{self._attributes["state"]}"' if "state" in self._attributes else ""
        for attribute, value in self._attributes.items():
            if attribute not in self._asked and _matters(attribute, value.strip()):
                yield attribute if is_top else f"{attribute} of <{self.name}{state}>"
        for child in self._children:
            if child._is_handed_out or child.name == "settings":  # Each setting is judged by itself.
                yield from child.unread(is_top=False)
            elif child.name not in _COSMETIC_ELEMENTS:
                yield f"<{child.name}>"


def _matters(attribute: str, value: str) -> bool:
    if not value or attribute in _COSMETIC_ATTRIBUTES or attribute.endswith("schemalocation"):
        return False
    try:
        return attribute not in _AS_IN_FILECUE or values.switch(value) != _AS_IN_FILECUE[attribute]
    except ValueError:
        return True
