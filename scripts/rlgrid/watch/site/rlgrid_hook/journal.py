"""The journal of an attempt, to which each of its Python processes appends what it does.

An entry is a list of texts. The first entry holds the settings, which the runner has written.
"""

import os
from stat import S_ISREG

END = b"\0\0\n"
# Installed software, and what libraries keep for themselves.
IGNORED_PARTS = ("/site-packages/", "/dist-packages/", "/__pycache__/", "/.git/", ".egg-info/")
SYSTEM = "proc sys dev run etc usr bin sbin lib lib64 nix var/lib var/run var/cache"
NOT_SYSTEM = ("/usr/src/", "/usr/local/src/", "/dev/shm/", "/run/media/")
SCRATCH = (
    "/dev/shm/torch_",
    "/dev/shm/psm_",
    "/dev/shm/sem.",
    "/dev/shm/nccl",
    "/torchinductor_",
    "/torch_extensions/",
    "/pymp-",
    "/ray/session_",
)
IN_HOME = ".config .local/bin .local/share/wandb .aws .azure .ssh .conda .keras .triton .nv .fonts"
IN_CACHE = "matplotlib fontconfig pip uv pypoetry wandb warp jax torch/kernels huggingface/token"
SAMPLE = 2**16

# The trainer gets stand-ins for these.
real_open, real_os_open, real_stat = open, os.open, os.stat


def encode(*fields: object) -> bytes:
    return b"\0".join(os.fsencode(f"={field}") for field in fields) + END


def decode(content: bytes) -> "list[list[str]]":
    """A last entry that was cut short is left out."""
    entries = content.split(END)[:-1]
    return [[field[1:] for field in os.fsdecode(entry).split("\0")] for entry in entries]


def append(file: str, entry: bytes, flags: int = 0) -> None:
    """In one write, on a descriptor of its own, since a trainer may fork or close all files."""
    descriptor = real_os_open(file, os.O_WRONLY | os.O_APPEND | flags, 0o666)
    try:
        if os.write(descriptor, entry) < len(entry):
            raise OSError(f"{file} is cut short")
    finally:
        os.close(descriptor)


def checksum(file: "str | bytes") -> str:
    """Of a file's size, start, middle and end: enough to tell two checkpoints apart.

    For a file of up to SAMPLE bytes, its content may be given in place of its path.
    """
    from binascii import crc32

    if isinstance(file, bytes):
        return f"{len(file)}-{crc32(file)}"
    if not S_ISREG((stat := real_stat(file)).st_mode):
        raise OSError(f"{file} may be a pipe, which must not be opened")
    descriptor, size = real_os_open(file, os.O_RDONLY), stat.st_size
    try:
        starts = (0, size // 2, size - SAMPLE) if size > SAMPLE else (0,)
        return f"{size}-{crc32(b''.join(os.pread(descriptor, SAMPLE, at) for at in starts))}"
    finally:
        os.close(descriptor)


def _leads_through_link(folder: str) -> bool:
    return bool(folder) and os.path.realpath(folder) != os.path.abspath(folder)


class Settings:
    """A journal's first entry."""

    def __init__(self, head: bytes) -> None:
        _, began, self.root, self.job, self.shared_log, *rest = decode(head)[0]
        self.snapshot, self.snapshot_root, self.protected, wrapped, *ignored = rest
        self.began, self.starts_programs, self.ignored = int(began), bool(wrapped), tuple(ignored)


class Journal(Settings):
    def __init__(self, file: str) -> None:
        with real_open(file, "rb") as content:
            head = b""
            for line in content:
                head += line
                if head.endswith(END):
                    break
        super().__init__(head)
        self.file, self.has_library = file, False
        self.temporary: set[str] = set()  # the files and folders that `tempfile` has made
        self._noted: set[tuple[object, ...]] = set()
        self._home = os.path.expanduser("~").rstrip("/")
        tops = {"": SYSTEM, self._home or "/": IN_HOME, f"{self._home}/.cache": IN_CACHE}
        self._elsewhere = tuple(f"{top}/{name}/" for top in tops for name in tops[top].split())

    def note(self, *entry: object) -> bool:
        """Returns whether the entry is new to this process."""
        if entry in self._noted:
            return False
        self._noted.add(entry)
        try:
            append(self.file, encode(*entry))
        except OSError:
            self.give_up()
        return True

    def give_up(self) -> None:
        """Tell the runner that entries are missing. A rename works on a full disk too."""
        try:
            os.rename(self.file, f"{self.file}.incomplete")
        except OSError:
            return

    def watched(self, given: object) -> "str | None":
        """The absolute path, unless it belongs to the job, the system or an installed package."""
        try:
            path: str = os.fsdecode(given)  # type: ignore[arg-type]
            above, climbs, rest = path.rpartition("../")
            if climbs and _leads_through_link(above):
                path = os.path.join(os.path.realpath(above + climbs), rest)
            path = os.path.abspath(path)
        except (
            TypeError,
            ValueError,
            OSError,
        ):  # a descriptor, or a working directory that is gone
            return None
        folder = f"{path}/"
        if folder.startswith(self.ignored) or "\0" in path or "/<" in path:  # as in <string>
            return None
        for part in IGNORED_PARTS:
            if part in folder:
                return None
        if folder.startswith(f"{self.root}/"):
            return path
        if folder.startswith(self._elsewhere) and not folder.startswith(NOT_SYSTEM):
            return None
        if any(part in folder for part in SCRATCH):
            return None
        parent, name = os.path.split(path)
        return None if parent == self._home and name.startswith(".") else path
