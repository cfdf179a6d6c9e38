"""Sequences, the names of members, and dated folders."""

import re
from datetime import date

from hypothesis import given
from hypothesis import strategies as st

from filecue.model import dated, naming
from filecue.model.runs import Position
from filecue.runs.rules import sequences


@given(st.permutations(range(12)), st.sets(st.integers(0, 11)))
def test_in_whatever_order_they_come_each_number_goes_once_and_in_turn(arrivals, duplicates):
    position, held, ran = Position(0), [], []
    for number in arrivals:
        if number in duplicates:
            position = sequences.after_no_run(position, number)
        else:
            held = sorted([*held, number])
        while held and sequences.why_out_of_turn(held[0], position) is None:
            ran.append(held.pop(0))
            position = sequences.after_a_run(position, ran[-1])
    assert ran == [number for number in range(12) if number not in duplicates]
    assert all("has passed" in sequences.why_out_of_turn(number, position).detail for number in ran)


@given(st.text("ab.-$*{\n", min_size=1), st.text("ab._-$*{\n", min_size=1))
def test_each_member_gives_the_words_that_name_the_others(site, day):
    members = naming.Members(("EU_{site}_{day}.csv", "{site}_{day}.ctl"), ignore_case=False)
    words = {"site": site, "day": day}
    assert [members.fit(name) for name in members.names(words)] == [(0, words), (1, words)]


def test_no_name_makes_the_search_for_words_take_long():
    members = naming.Members(("_".join(f"{{w{number}}}" for number in range(20)) + ".csv",), ignore_case=False)
    assert members.fit("_" * 255) is None


@given(
    st.dates(date(1970, 1, 1), date(2099, 1, 1)), st.lists(st.sampled_from("ymdjHMSVUWuwaAbB"), min_size=1, max_size=4)
)
def test_a_monitor_knows_its_dated_folder_of_any_day(day, directives):
    template = dated.folder("in/50%-{date:%" + ".%".join(directives) + "/%m}")
    above, name, _ = dated.fill(template, day).split("/")
    assert dated.fixed_part(template) == above and re.fullmatch(dated.first_name(template), name)
