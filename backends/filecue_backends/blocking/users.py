"""Seeing the disk as another user."""

import os
import pwd
import shlex

from filecue_backends.blocking.helpers import HelperError, Helpers, command


def helpers_for(user: str, password: str | None) -> Helpers | None:
    """Helpers that run as `user`, or None if that is who we are. Blocks, and raises HelperError."""
    try:
        account = pwd.getpwnam(user)
    except KeyError:
        raise HelperError("there is no such user") from None
    if account.pw_uid == os.geteuid():
        return None
    if os.geteuid() == 0:
        helpers = Helpers(command(become=user))
    elif password is None:
        raise HelperError("a password is needed, because filecue does not run as root")
    elif "\n" in password:
        raise HelperError("the password has a line break in it")
    else:
        # su reads the password from its input, and passes the rest of the input on.
        helpers = Helpers(["su", "-c", "exec " + shlex.join(command()), "--", user], os.fsencode(password) + b"\n")
    try:
        helpers.check()
    except HelperError:
        helpers.close()
        raise
    return helpers
