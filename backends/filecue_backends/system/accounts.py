"""The host's users, and what a command needs in order to run as one. A look-up can ask a server, and so block."""

import contextlib
import errno
import functools
import os
import pwd
import shutil
import tempfile
from collections.abc import Iterator
from typing import NamedTuple

_PATH = b"/usr/local/bin:/usr/bin:/bin"
_FOLDERS = "/tmp/filecue-"  # Not TMPDIR, which may be open to root alone.


class Account(NamedTuple):
    uid: int
    gid: int
    groups: list[int]
    env: dict[bytes, bytes]  # What a login would set.


def find(user: str) -> Account:
    """Raises OSError."""
    try:
        entry = pwd.getpwnam(user)
    except KeyError:
        raise OSError(errno.EINVAL, "there is no such user") from None
    named = {b"HOME": entry.pw_dir, b"USER": user, b"LOGNAME": user, b"SHELL": entry.pw_shell or "/bin/sh"}
    env = {b"PATH": _PATH} | {name: os.fsencode(value) for name, value in named.items()}
    return Account(entry.pw_uid, entry.pw_gid, os.getgrouplist(user, entry.pw_gid), env)


def is_ours(user: str) -> bool:
    return user == _name_of(os.geteuid())


def who_asks() -> str:
    """The person behind this process, who has often become the agent's user through sudo or su."""
    user, person = _name_of(os.geteuid()), os.environ.get("SUDO_USER")
    with contextlib.suppress(OSError):
        person = person or os.getlogin()
    return f"{person} as {user}" if person and person != user else user


@functools.cache
def _name_of(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:  # As in many containers.
        return str(uid)


@contextlib.contextmanager
def lent_files(account: Account, link: str) -> Iterator[tuple[str, str]]:
    """Two empty files that this user alone can open, since the state's folder is private. `link` leads to the first.

    Their folder stays ours, so that the user cannot put a link in the place of one, for us to read or write through.
    """
    folder = tempfile.mkdtemp(prefix=_FOLDERS)
    output, run_file = f"{folder}/output", f"{folder}/run.json"
    try:
        os.symlink(output, link)
        for path in (output, run_file):
            os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
            os.chmod(path, 0o600)  # Whatever the umask is.
            os.chown(path, account.uid, account.gid)
        os.chmod(folder, 0o711)
        yield output, run_file
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        with contextlib.suppress(OSError):
            os.unlink(link)


def lend_copy(account: Account, folder: str, link: str) -> str:
    """Copy a folder's files and subfolders, as that user's own. Call `end_loan` with `link` afterwards, in any case.

    The folder around the copy stays ours, and is closed until nothing more is written.
    """
    around = tempfile.mkdtemp(prefix=_FOLDERS)
    os.symlink(copy := f"{around}/files", link)
    os.mkdir(copy, 0o700)
    for place, folders, files in os.walk(folder):
        there = copy + place.removeprefix(folder)
        for name in folders:
            os.mkdir(f"{there}/{name}", 0o700)
        for name in files:
            shutil.copy2(f"{place}/{name}", f"{there}/{name}", follow_symlinks=False)
        for path in (there, *(f"{there}/{name}" for name in files)):
            os.chown(path, account.uid, account.gid, follow_symlinks=False)
    os.chmod(around, 0o711)
    return copy


def end_loan(link: str) -> None:
    take_back(link)
    with contextlib.suppress(OSError):
        os.unlink(link)


def lent_through(link: str) -> str:
    """The file that it leads to, or the path itself if it is no link."""
    return os.readlink(link) if os.path.islink(link) else link


def take_back(link: str) -> None:
    """Remove the lent files that a crash has left. After a reboot, another user may have made that folder."""
    folder = os.path.dirname(lent_through(link))
    if folder.startswith(_FOLDERS) and os.path.islink(link):
        with contextlib.suppress(OSError):
            if os.lstat(folder).st_uid == os.geteuid():
                shutil.rmtree(folder)
