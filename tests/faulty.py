"""An agent whose monitor `m` meets a fault, beside one that must go on."""

import itertools

_MONITOR = """
[monitors.{}]
path = "{}/**/*"
events = ["create", "modify", "delete"]
settle = 0.1
shell = 'echo "$FILECUE_EVENT ${{FILECUE_PATH##*/}}" >> {}'
"""
_PAGE = '[[chains.page.steps]]\nname = "page"\nshell = "echo $FILECUE_PARAM_PROBLEM >> paged"'


class Watched:
    def __init__(self, site, folder="in"):
        self._site, self._expected, self._others = site, [], itertools.count(1)
        (site / "other").mkdir(exist_ok=True)
        monitors = _MONITOR.format("m", folder, "heard") + _MONITOR.format("other", "other", "others")
        self.agent = site.agent(f"[agent]\npoll_interval = 0.2\non_problem = 'page'\n{monitors}{_PAGE}")

    def restart(self):
        self.agent.stop()
        self.agent = self._site.agent()

    def hears(self, *changes):
        """These and nothing else have been reported since the last call, and the other monitor works."""
        self._expected += changes
        self._site.write(f"other/{(number := next(self._others))}")
        self._site.has_lines("others", number)
        assert sorted(self._site.has_lines("heard", len(self._expected))) == sorted(self._expected)

    def misses(self, folder):
        """The reason that `status` gives, once it lists this folder as unavailable."""
        (found,) = self._site.monitor("m", lambda m: m["unavailable"])["unavailable"]
        assert found["path"] == str(self._site / folder)
        return found["reason"]

    def is_well(self, mode="events"):
        self._site.monitor("m", lambda m: m["mode"] == mode and not (m["unavailable"] or m["held"] or m["queued"]))
        self.hears()
