"""Shorthand for the TOML of a chain, which is named c unless a test says otherwise."""

HELD = "echo >> held; until [ -e go ]; do sleep 0.02; done"


def chain(keys):
    return f"[chains.c]\n{keys}\n"


def step(name, keys="", shell="echo $FILECUE_STEP >> ran", of="c"):
    action = f"shell = '''{shell}'''" if shell else ""
    return f"[[chains.{of}.steps]]\nname = '{name}'\n{action}\n{keys}\n"


def submit(site, *args, code=0, of="c"):
    return site.json("submit", of, "--wait", *args, code=code)
