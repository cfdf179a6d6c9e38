"""Whose turn it is in a numbered series of files. Plain functions."""

from collections.abc import Container

from filecue.model.holds import Hold, HoldKind
from filecue.model.runs import Position


def why_out_of_turn(number: int | None, position: Position) -> Hold | None:
    awaited = first_missing(position)
    if number is None:
        return Hold(HoldKind.SEQUENCE, "its name has no number of the sequence; `filecue release` lets it go")
    if number < position.awaited:
        return Hold(HoldKind.SEQUENCE, f"the sequence has passed number {number}; `filecue release` lets it go")
    return Hold(HoldKind.SEQUENCE, f"waiting for number {awaited} of the sequence") if number > awaited else None


def first_missing(position: Position, present: Container[int] = ()) -> int:
    number = position.awaited
    while number in position.filled or number in present:
        number += 1
    return number


def after_a_run(position: Position, number: int) -> Position:
    """A file that was released can be ahead, and then passes the gap. One that is behind changes nothing."""
    if number < position.awaited:
        return position
    return Position(number + 1, frozenset(one for one in position.filled if one > number))


def after_no_run(position: Position, number: int) -> Position:
    """For a duplicate, or a file that was cancelled. Until its turn, the right file can still come in its place."""
    if number <= first_missing(position):
        return after_a_run(position, number)
    return position._replace(filled=position.filled | {number})
