"""The journal of an attempt, to which each of its Python processes appends what it does.

An entry is a list of texts, of which the first is its kind. The runner writes the first entry.
"""

import os
from stat import S_ISREG

END = b"\0\0\n"
# Installed software, and what libraries keep for themselves.
IGNORED_PARTS = ("/site-packages/", "/dist-packages/", "/__pycache__/", "/.git/", ".egg-info/")
SYSTEM = "proc sys dev run etc usr bin sbin lib lib64 nix var/lib var/run var/cache"
NOT_SYSTEM = ("/usr/src/", "/usr/local/src/", "/dev/shm/", "/run/media/")
SCRATCH = ["/dev/shm/torch_", "/dev/shm/psm_", "/dev/shm/sem.", "/dev/shm/nccl"]
SCRATCH += ["/torchinductor_", "/torch_extensions/", "/pymp-", "/ray/session_"]
IN_HOME = ".config .local/bin .local/share/wandb .aws .azure .ssh .conda .keras .triton .nv .fonts"
IN_CACHE = "matplotlib fontconfig pip uv pypoetry wandb warp jax torch/kernels huggingface/token"
SAMPLE = 2**16  # bytes that a checksum takes from each of three places in a file

# `patches` replaces these for the trainer.
real_open, real_os_open, real_stat = open, os.open, os.stat


def is_scratch(path: str) -> bool:
    """Return whether a library keeps this path for its own passing files."""
    return any(part in path for part in SCRATCH)


def encode(*fields: object) -> bytes:
    return b"\0".join(os.fsencode(f"={field}") for field in fields) + END


def decode(content: bytes) -> "list[list[str]]":
    """Return the entries, without a last one that was cut short."""
    entries = content.split(END)[:-1]
    return [[field[1:] for field in os.fsdecode(entry).split("\0")] for entry in entries]


def append(file: str, entry: bytes, flags: int = 0) -> None:
    """Append in one write, on a new descriptor, since a trainer may fork or close all files."""
    descriptor = real_os_open(file, os.O_WRONLY | os.O_APPEND | flags, 0o666)
    try:
        if os.write(descriptor, entry) < len(entry):
            raise OSError(f"{file} is cut short")
    finally:
        os.close(descriptor)


def checksum(file: "str | bytes") -> str:
    """Return a checksum of a file's size, start, middle and end: enough to tell checkpoints apart.

    For a file of up to SAMPLE bytes, its content may be given in place of its path.
    """
    from binascii import crc32

    if isinstance(file, bytes):
        return f"{len(file)}-{crc32(file)}"
    stat = real_stat(file)
    if not S_ISREG(stat.st_mode):
        raise OSError(f"{file} may be a pipe, which must not be opened")
    size = stat.st_size
    descriptor = real_os_open(file, os.O_RDONLY)
    try:
        starts = (0, size // 2, size - SAMPLE) if size > SAMPLE else (0,)
        return f"{size}-{crc32(b''.join(os.pread(descriptor, SAMPLE, at) for at in starts))}"
    finally:
        os.close(descriptor)


def _leads_through_link(folder: str) -> bool:
    return bool(folder) and os.path.realpath(folder) != os.path.abspath(folder)


class JournalHeader:
    """A journal's first entry, in which the runner tells the hook about the attempt."""

    def __init__(self, head: bytes) -> None:
        _, began, self.root, self.job, self.shared_log, *rest = decode(head)[0]
        self.snapshot, self.snapshot_root, self.protected, wrapped, *ignored = rest
        self.began = int(began)  # in nanoseconds, by the clock of the files
        self.starts_programs = bool(wrapped)
        self.ignored = tuple(ignored)  # folders, each with a slash


class JournalWriter(JournalHeader):
    def __init__(self, file: str) -> None:
        with real_open(file, "rb") as content:
            head = b""
            for line in content:
                head += line
                if head.endswith(END):
                    break
        super().__init__(head)
        self.file = file
        self.has_library = False  # whether a compiled library has been loaded
        self.temporary: set[str] = set()  # the files and folders that `tempfile` has made
        self._noted: set[tuple[object, ...]] = set()
        self._home = os.path.expanduser("~").rstrip("/")
        tops = {"": SYSTEM, self._home or "/": IN_HOME, f"{self._home}/.cache": IN_CACHE}
        self._elsewhere = tuple(f"{top}/{name}/" for top in tops for name in tops[top].split())

    def note(self, *entry: object) -> bool:
        """Append an entry, unless this process has done so before. Return whether it is new."""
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

    def watched_path(self, given: object) -> "str | None":
        """Return the absolute path, or None if it is the job's, the system's or a package's."""
        try:
            path: str = os.fsdecode(given)  # type: ignore[arg-type]
            above, climbs, rest = path.rpartition("../")
            if climbs and _leads_through_link(above):  # `abspath` would undo the link at `..`
                path = os.path.join(os.path.realpath(above + climbs), rest)
            path = os.path.abspath(path)
        except (TypeError, ValueError, OSError):  # a descriptor, or a deleted working directory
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
        if is_scratch(folder):
            return None
        parent, name = os.path.split(path)
        return None if parent == self._home and name.startswith(".") else path
