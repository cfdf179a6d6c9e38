"""Mounts and accounts, for tests marked `private`, which run in a mount namespace of their own."""

import fcntl
import os
import signal
import struct
import subprocess
import sys
from pathlib import Path

from harness import FILECUE, PROJECT, until

INSIDE = "FILECUE_TEST_NAMESPACE"


def mount(*args):
    assert os.environ.get(INSIDE), "mark this test as private"
    subprocess.run(["mount", *map(str, args)], check=True)


def tmpfs(folder, size="16m"):
    folder.mkdir(parents=True, exist_ok=True)
    mount("-t", "tmpfs", "-o", f"size={size},mode=755", "tmpfs", folder)
    return folder


class Share:
    """bindfs stands in for a file server: what is written to `server` raises no event under `point`."""

    def __init__(self, site, point="share", flags=()):
        assert os.environ.get(INSIDE), "mark this test as private"
        self._site, self.point, self.server = site, site / point, site / "server"
        self._flags = flags
        self.point.mkdir(exist_ok=True)
        (self.server / "in").mkdir(parents=True, exist_ok=True)
        self.mount()

    def mount(self):
        beneath = self.point.stat().st_dev
        self._daemon = self._site.spawn("bindfs", "-f", *self._flags, self.server, self.point)
        until(lambda: self.point.stat().st_dev != beneath)

    def hang(self):
        self._daemon.signal(signal.SIGSTOP)

    def recover(self):
        self._daemon.signal(signal.SIGCONT)

    def die(self):
        self._daemon.kill()

    def unmount(self):
        subprocess.run(["umount", "--lazy", "--no-canonicalize", self.point], check=True)


def let_others_in(site):
    """Open the way to Python, the project and the site, which may lie below folders that only root can enter."""
    top = site.root.parent
    ends = {Path(path).resolve() for path in (sys.base_prefix, sys.prefix, Path(FILECUE).parent, PROJECT, top)}
    for folder in sorted({parent for end in ends for parent in end.parents}):
        if not folder.stat().st_mode & 0o001:
            below = {folder / end.relative_to(folder).parts[0] for end in ends if folder in end.parents}
            handles = {child: os.open(child, os.O_PATH) for child in below}
            tmpfs(folder)
            for child, handle in handles.items():
                child.mkdir()
                mount("--no-canonicalize", "--rbind", f"/proc/{os.getpid()}/fd/{handle}", child)
    for folder in (top, site.root, site / "in"):
        folder.chmod(0o777)


def run_as(site, uid):
    site.wrapper = ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]


def add_accounts(site, passwords):
    """Real accounts, on a copy of /etc. Returns their ids by name."""
    copy = tmpfs(site.root.parent / "etc", "200m")
    subprocess.run(["cp", "-a", "/etc/.", copy], check=True)
    mount("--bind", copy, "/etc")
    tmpfs(Path("/var/log"))  # A failed `su` writes to btmp.
    uids = {name: 23_000 + number for number, name in enumerate(passwords)}
    for name, uid in uids.items():
        subprocess.run(["groupadd", "-g", str(uid), name], check=True)
        subprocess.run(["useradd", "-l", "-M", "-u", str(uid), "-g", name, "-s", "/bin/sh", name], check=True)
        subprocess.run(["chpasswd"], input=f"{name}:{passwords[name]}\n".encode(), check=True)
    return uids


class LoopDisk:
    """An ext4 file system of our own, whose power can be cut."""

    _SHUT_DOWN, _WITHOUT_FLUSHING = 0x8004587D, 2  # EXT4_IOC_SHUTDOWN and EXT4_GOING_FLAGS_NOLOGFLUSH

    def __init__(self, site, point):
        self.point, self._image = point, site.root.parent / f"{point.name}.img"
        point.mkdir(parents=True, exist_ok=True)
        subprocess.run(
            ["mkfs.ext4", "-q", "-I", "256", "-N", "8000", self._image, "96M"], check=True, capture_output=True
        )
        self.mount()
        (point / "lost+found").rmdir()

    def mount(self):
        mount("-o", "loop,commit=600", self._image, self.point)

    def cut_power(self):
        """Whatever has not been synced is lost."""
        fd = os.open(self.point, os.O_RDONLY)
        fcntl.ioctl(fd, self._SHUT_DOWN, struct.pack("I", self._WITHOUT_FLUSHING))
        os.close(fd)


def cut_power(*disks):
    for disk in disks:
        disk.cut_power()
    for disk in disks:
        subprocess.run(["umount", disk.point], check=True)
        disk.mount()
