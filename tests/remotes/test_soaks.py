import pytest

import remote_soak
from places import PROGRAMS


@pytest.mark.timeout(240)
@pytest.mark.parametrize("kind", [pytest.param(kind, marks=pytest.mark.needs(*its)) for kind, its in PROGRAMS.items()])
def test_kills_and_cuts_lose_and_double_nothing(site, kind):
    assert remote_soak.soak(kind, site, files=60, kills=9, seed=1)["handled"] == 60
