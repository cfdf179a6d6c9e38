"""Runs the tests in this folder under Debian's kernel in qemu, which has real NFS, SMB and autofs.

    python tests/shares/guest.py FOLDER [PYTEST ARGUMENTS]

It needs Debian on x86-64, with qemu-system-x86 and e2fsprogs. The kernel and the servers are unpacked into FOLDER,
once, and nothing is installed. The guest has no network device, and sees this machine's files through an overlay in
its own memory.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

INSIDE = "FILECUE_TEST_GUEST"
PACKAGES = ["autofs", "busybox-static", "cifs-utils", "keyutils", "kmod", "samba"]
PACKAGES += ["nfs-common", "nfs-kernel-server", "rpcbind"]
BOOT_MODULES = ["9p", "9pnet_virtio", "crc32c_generic", "ext4", "overlay", "virtio_blk", "virtio_pci"]
VERDICT = "the guest's tests ended with "
GIVE_UP_AFTER = 1500

INIT = """#!/bin/busybox sh
/bin/busybox --install -s /bin
mkdir -p /dev /host /packages /memory /root /sbin
mount -t devtmpfs dev /dev
for module in /modules/*; do insmod $module; done 2>/dev/null
for tag in host packages; do mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=524288 $tag /$tag; done
mount -t tmpfs memory /memory
mkdir /memory/upper /memory/work
mount -t overlay -o lowerdir=/packages:/host,upperdir=/memory/upper,workdir=/memory/work root /root
mount -t devtmpfs dev /root/dev
mount -t proc proc /root/proc
mount -t sysfs sys /root/sys
mount -t tmpfs run /root/run
mkdir -p /root/srv && mount -t ext4 /dev/vda /root/srv
printf '#!/bin/sh\\nexec chroot /root /usr/sbin/modprobe "$@"' > /sbin/modprobe  # The kernel loads modules by this.
chmod +x /sbin/modprobe
ip link set lo up
hostname guest
echo 127.0.0.1 localhost guest > /root/etc/hosts
chroot /root /bin/sh -c {command}
echo "{verdict}$?"
poweroff -f
"""


def output(*argv, **options):
    return subprocess.check_output(list(map(str, argv)), text=True, **options)


def unpack(tree):
    """The kernel, the servers, and whatever of their libraries this machine lacks."""
    kernel = re.search(r"Depends: (\S+)", output("apt-cache", "depends", "linux-image-amd64"))[1]
    lacking = re.findall(r"(?m)^Inst (\S+)", output("apt-get", "-s", "--no-install-recommends", "install", *PACKAGES))
    with tempfile.TemporaryDirectory(dir=tree.parent) as name:
        scratch = Path(name)
        output("apt-get", "-qq", "download", *{kernel, *PACKAGES, *lacking}, cwd=scratch, stderr=subprocess.DEVNULL)
        for package in scratch.glob("*.deb"):
            output("dpkg-deb", "-x", package, scratch / "tree")
        # On the host these are links into /usr, which folders of the same names would hide.
        for old in (scratch / "tree" / top for top in ("bin", "lib", "sbin")):
            if old.is_dir():
                output("cp", "-a", "--remove-destination", old, scratch / "tree/usr")
                shutil.rmtree(old)
        kmod(scratch / "tree", "depmod", "-b", scratch / "tree/usr", version_of(scratch / "tree"))
        (scratch / "tree").rename(tree)


def version_of(tree):
    return next((tree / "usr/lib/modules").iterdir()).name


def kmod(tree, *argv):
    """It does what the name that it is called by says."""
    return output(*argv, executable=tree / "usr/bin/kmod")


def write_initrd(tree, command, scratch):
    files = scratch / "initrd"
    for folder in ("bin", "modules"):
        (files / folder).mkdir(parents=True)
    busybox = shutil.copy(tree / "usr/bin/busybox", files / "bin")
    plan = kmod(tree, "modprobe", "-d", tree / "usr", "-S", version_of(tree), "--show-depends", "-a", *BOOT_MODULES)
    for turn, module in enumerate(dict.fromkeys(re.findall(r"insmod (\S+)", plan))):
        shutil.copy(module, files / "modules" / f"{turn:02}-{Path(module).name}")
    (files / "init").write_text(INIT.format(command=shlex.quote(command), verdict=VERDICT))
    (files / "init").chmod(0o755)
    members = "\n".join(str(path.relative_to(files)) for path in sorted(files.rglob("*")))
    output(
        busybox,
        "cpio",
        "-o",
        "-H",
        "newc",
        "-F",
        scratch / "initrd.img",
        input=members,
        cwd=files,
        stderr=subprocess.STDOUT,
    )
    return scratch / "initrd.img"


def boot(tree, command):
    """Returns the command's exit code."""
    with tempfile.TemporaryDirectory() as name:
        initrd, disk = write_initrd(tree, command, Path(name)), f"{name}/disk.img"
        output("mkfs.ext4", "-q", disk, "1G")
        argv = ["timeout", str(GIVE_UP_AFTER), "qemu-system-x86_64", "-accel", "tcg", "-m", "2G", "-no-reboot"]
        argv += ["-nodefaults", "-nic", "none", "-display", "none", "-serial", "stdio"]
        argv += ["-kernel", f"{tree}/boot/vmlinuz-{version_of(tree)}", "-initrd", str(initrd)]
        argv += ["-append", "console=ttyS0 loglevel=1 panic=-1 mitigations=off"]
        argv += ["-drive", f"file={disk},if=virtio,format=raw,cache=unsafe"]
        for tag, folder in (("host", "/"), ("packages", tree)):
            argv += ["-virtfs", f"local,path={folder},mount_tag={tag},readonly=on,security_model=none,multidevs=remap"]
        code = 1
        with subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, errors="replace") as qemu:
            for line in qemu.stdout:
                if line.startswith(VERDICT):
                    code = int(line.removeprefix(VERDICT))
                elif "reboot: Power down" not in line:
                    print(line, end="", flush=True)
        return code


def main(folder, *arguments):
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    tree, here = Path(folder).resolve() / "packages", Path(__file__).resolve().parent
    if not tree.exists():
        tree.parent.mkdir(parents=True, exist_ok=True)
        unpack(tree)
    # Emulation is slow, so the guest does not compile what this machine can.
    sources = (here.parent.parent / top for top in ("agent", "backends"))
    output(sys.executable, "-m", "compileall", "-q", *sources)
    tests = [sys.executable, "-m", "pytest", "-q", "--color=no", "--timeout=300", "--basetemp=/srv/tests", str(here)]
    tests += (f"-pno:{plugin}" for plugin in ("cacheprovider", "xdist"))
    variables = [f"{INSIDE}=1", "PATH=/usr/sbin:/usr/bin", "HOME=/root", "LANG=C.UTF-8"]
    return boot(tree, shlex.join(["env", "-C", str(here), *variables, "setsid", "-w", *tests, *arguments]))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
