"""The guest's NFS and SMB servers and its automounter. Nothing here may run outside the guest."""

import os
import re
import signal
import socket
import subprocess
from pathlib import Path

from guest import INSIDE
from harness import until

EXPORTED = Path("/srv/exported")
LOGIN = {"username": "root", "password": "test"}
_SAMBA = f"""
[global]
interfaces = 127.0.0.1
bind interfaces only = yes
smb ports = 445
load printers = no
disable spoolss = yes
[exported]
path = {EXPORTED}
read only = no
"""
_SMB_OPTIONS = "user={username},pass={password}".format(**LOGIN)
# For each kind: its type, its source, our options, and those that make the kernel a second client.
KINDS = {
    "nfs3": ("nfs", f"127.0.0.1:{EXPORTED}", "vers=3", "vers=3,nosharecache"),
    "nfs4": ("nfs", "127.0.0.1:/", "vers=4.2", "vers=4.1"),
    "smb": ("cifs", "//127.0.0.1/exported", _SMB_OPTIONS, f"{_SMB_OPTIONS},nosharesock,cache=none,nolease"),
}


def run(*argv, **options):
    assert os.environ.get(INSIDE), "this would change the machine"
    subprocess.run(list(map(str, argv)), check=True, **options)


def _answers(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def start_all():
    run("mkdir", "-p", EXPORTED, "/run/rpcbind", "/run/samba", "/var/lib/nfs/v4recovery", "/var/lib/nfs/sm")
    run("useradd", "--system", "_rpc")
    Path("/etc/exports").write_text(f"{EXPORTED} 127.0.0.1(rw,async,fsid=0,no_root_squash,no_subtree_check)\n")
    Path("/etc/samba/smb.conf").write_text(_SAMBA)
    run("touch", "/var/lib/nfs/etab", "/var/lib/nfs/rmtab")
    run("modprobe", "nfsd")
    run("mount", "-t", "nfsd", "nfsd", "/proc/fs/nfsd")
    for command in ("rpcbind", "rpc.statd --no-notify", "exportfs -r", "rpc.mountd"):
        run(*command.split())
    run("smbpasswd", "-s", "-a", LOGIN["username"], input=f"{LOGIN['password']}\n".encode() * 2, capture_output=True)
    start("nfs"), start("smb")


def start(kind):
    if kind == "smb":
        run("smbd", "--daemon")
        until(lambda: _answers(445))
    else:
        run("rpc.nfsd", "--host", "127.0.0.1", "--grace-time", "10", "--lease-time", "10", "4")


def stop(kind):
    if kind == "smb":
        os.killpg(int(Path("/run/samba/smbd.pid").read_text()), signal.SIGTERM)
        until(lambda: not _answers(445))
    else:
        run("rpc.nfsd", "0")


class Share:
    """A folder that is `server` on the server's disk, `ours` through our mount, and `theirs` through another client."""

    def __init__(self, kind, site):
        self.kind, self.name = kind, site.root.parent.name
        self._points = site / "mnt", site.root.parent / "their-mnt"
        self.server, self.ours, self.theirs = (top / self.name for top in (EXPORTED, *self._points))
        self.server.mkdir()
        self.mount(), self.mount(is_ours=False)

    def mount(self, *, is_ours=True):
        kind, source, *options = KINDS[self.kind]
        run("mount", "--mkdir", "-t", kind, "-o", options[not is_ours], source, self._points[not is_ours])

    def unmount(self, *, is_ours=True):
        run("umount", "--lazy", "--no-canonicalize", self._points[not is_ours])

    def requests(self):
        """How many the server has had so far."""
        if self.kind == "smb":
            return sum(map(int, re.findall(r"SMBs: (\d+)", Path("/proc/fs/cifs/Stats").read_text())))
        return int(re.search(r"(?m)^rpc (\d+)", Path("/proc/net/rpc/nfsd").read_text())[1])


class Automount:
    """`point` is a direct automount of a folder on the NFS server, and `map` lists the same as its key `one`."""

    def __init__(self, site, point):
        self.point, self.server = site / point, EXPORTED / site.root.parent.name
        self.server.mkdir()
        self.map, entry = site / "map", f"-vers=3,retry=0,soft,timeo=10 127.0.0.1:{self.server}\n"
        direct, indirect = site.write("auto.direct", f"{self.point} {entry}"), site.write("auto.map", f"one {entry}")
        # Without nobind it would see that the server is this host, and not use NFS.
        master = site.write("auto.master", f"{self.map} file:{indirect} nobind browse\n/- file:{direct} nobind\n")
        self._daemon = site.spawn("automount", "-f", master, start_new_session=True)
        until(lambda: self._types())

    def _types(self):
        return re.findall(rf"(?m)^\S+ {re.escape(str(self.point))} (\S+)", Path("/proc/mounts").read_text())

    def expire(self):
        until(lambda: self._types() == ["autofs"] or self._daemon.signal(signal.SIGUSR1), pause=0.3)

    def close(self):
        self._daemon.end(signal.SIGTERM)
