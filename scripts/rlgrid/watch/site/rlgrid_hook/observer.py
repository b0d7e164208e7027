"""Notes in the journal what this Python reads, writes, lists, imports and starts.

Python's audit events tell most of it. `patches` adds the rest.
"""

import os
import sys
from stat import S_ISREG

from . import patches
from .copies import SnapshotCopies
from .journal import JournalWriter, append, checksum, encode, real_stat

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

STANDARD_LIBRARY = os.path.dirname(os.__file__)
# Modules of the standard library that list a folder for their caller.
LISTERS = {"os", "glob", "pathlib", "pkgutil", "shutil"}
SPAWNERS = ("multiprocessing.popen_spawn_posix", "multiprocessing.popen_forkserver")
OWN_READERS = {f"{__package__}.journal", f"{__package__}.copies"}


def start(file: str) -> "Observer | None":
    """Observe this process from now on. Return None if the journal `file` cannot be read."""
    try:
        observer = Observer(JournalWriter(file))
    except (OSError, IndexError):  # the attempt is over, or this is another machine
        return None
    observer.journal.note("python", *sys.argv)
    patches.watch_files(observer)
    patches.watch_imports(observer)
    handlers = observer.handlers()

    def on_event(event: str, arguments: "tuple[Any, ...]") -> None:
        if event in handlers:
            try:
                handlers[event](*arguments)
            except Protected:
                raise
            except Exception:  # no fault of ours may end a training
                observer.journal.give_up()
        elif event == "cpython.run_file":
            patches.run_script(observer, arguments[0])

    sys.addaudithook(on_event)
    return observer


def _reaches_children() -> bool:
    """Return whether multiprocessing's Pythons get the hook. No audit event shows their start."""
    site = os.path.dirname(os.path.dirname(__file__))
    is_off = sys.flags.no_site or sys.flags.ignore_environment
    return not is_off and site in os.environ.get("PYTHONPATH", "")


class Protected(PermissionError):
    """A trainer tried to change a run of which it has a copy, as an extension or in debugging."""


class Observer:
    def __init__(self, journal: JournalWriter) -> None:
        self.journal, self.copies = journal, SnapshotCopies(journal)
        prefixes = {sys.prefix, sys.base_prefix} - {"/", "/usr"}
        parts = ("lib", "lib64", "bin", "share", "etc", "ssl", "include", "pyvenv.cfg")
        journal.ignored += tuple(f"{prefix}/{part}/" for prefix in prefixes for part in parts)
        journal.ignored += (f"{STANDARD_LIBRARY}/",)
        self._looked_at: set[tuple[str, int]] = set()
        self._listed: set[tuple[str, str]] = set()
        self._saves: dict[str, int] = {}  # how often this process has written each file
        self._patterns: set[str] = set()

    def handlers(self) -> "dict[str, Any]":
        """Return a function for each audit event. A `folder` of -1 means no `dir_fd` was given."""
        return {
            "open": self._on_open,
            "os.rename": self._on_rename,
            "os.mkdir": lambda path, _, folder: self._note("mkdir", path) if folder == -1 else None,
            "os.remove": lambda path, folder: (
                self.note_write(path, "remove") if folder == -1 else None
            ),
            "shutil.rmtree": lambda path, *_: self.note_write(path, "remove"),
            "shutil.copyfile": lambda source, _: self._note("copied", source),
            "tempfile.mkstemp": self.journal.temporary.add,
            "tempfile.mkdtemp": self.journal.temporary.add,
            "os.listdir": self._on_listing,
            "os.scandir": self._on_listing,
            "glob.glob": lambda pattern, _: self._on_glob(os.fsdecode(pattern)),
            "pathlib.Path.glob": lambda _, pattern: self._on_glob(str(pattern)),
            "pathlib.Path.rglob": lambda _, pattern: self._on_glob(f"**/{pattern}"),
            "sqlite3.connect": self._on_database,
            "import": self._on_import,
            "ctypes.dlopen": self._on_library,
            "subprocess.Popen": lambda _, words, cwd, __: self._on_start(words, cwd),
            "os.system": lambda line: self._on_start(["sh", "-c", line]),
            "os.exec": lambda _, words, __: self._on_start(words),
            "os.posix_spawn": lambda _, words, __: self._on_start(words),
        }

    def note_read(self, path: str) -> None:
        try:
            stat = real_stat(path)
        except OSError:
            self.journal.note("missing", path)
            return
        if not S_ISREG(stat.st_mode) or (path, stat.st_ctime_ns) in self._looked_at:
            return
        self._looked_at.add((path, stat.st_ctime_ns))  # now, since our own reads raise events too
        if stat.st_ctime_ns >= self.journal.began:
            self.journal.note("fresh", path, checksum(path))
        name = self.copies.name_of(path)
        if name and self.copies.is_unedited(path, name, stat):
            self.journal.note("copy", path, name)
        else:
            self.journal.note("read", path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)

    def copy_to_read(self, path: str) -> "str | None":
        """Return the snapshot's copy if the file has been edited, and note that copy as read."""
        if not (name := self.copies.replacement(path)):
            return None
        self.journal.note("copy", path, name)
        return f"{self.journal.snapshot}/{name}"

    def _on_open(self, given: object, _: object, flags: int) -> None:
        caller = sys._getframe(1).f_back  # none, for the main script
        module = caller and caller.f_globals.get("__name__")
        # Python tries each script as an archive, before it runs it.
        if module in OWN_READERS or (module == "zipimport" and str(given).endswith(".py")):
            return
        reads = not flags & (os.O_WRONLY | os.O_TRUNC)
        if reads and (path := self.journal.watched_path(given)):
            self.note_read(path)
        if flags & (os.O_WRONLY | os.O_RDWR):
            self.note_write(given, "append" if flags & os.O_APPEND else "write")

    def _on_database(self, given: "Any") -> None:
        address = os.fsdecode(given)
        if address.startswith("file:"):
            address = address[5:].partition("?")[0]
        self._note("database", address)

    def note_write(self, given: "Any", how: str = "write") -> None:
        """Note that a file is about to change. Raise Protected if it must not."""
        protected = self.journal.protected
        if protected and not isinstance(given, int):
            path = os.path.realpath(os.fsdecode(given))
            if f"{path}/".startswith(f"{protected}/"):
                raise Protected(f"{path} belongs to the run of which this is a copy")
        if (watched := self.journal.watched_path(given)) and self.journal.note(how, watched):
            self._tell_other_runs(watched, "" if os.access(watched, os.F_OK) else "new")

    def note_written(self, path: str, source: "str | bytes | None" = None) -> None:
        """Note a written file's checksum. `source` is its content, or a file that replaces it."""
        try:
            content = checksum(path if source is None else source)
        except OSError:
            return
        if self.journal.note("wrote", path, content):
            self._saves[path] = self._saves.get(path, 0) + 1
            if self._saves[path] <= 2:  # enough to show that it is overwritten
                self._tell_other_runs(path, content)

    def _on_rename(self, source: "Any", target: "Any", *folders: int) -> None:
        if set(folders) == {-1}:  # neither path is relative to a `dir_fd`
            self.note_write(source, "remove")
            self.note_write(target)
            if path := self.journal.watched_path(target):
                self.note_written(path, os.fsdecode(source))

    def _tell_other_runs(self, path: str, content: str) -> None:
        """Add a write to written.log, which finds clashes, unless it is our own temporary file."""
        folders = (path[:end] for end, mark in enumerate(f"{path}/") if mark == "/")
        if self.journal.temporary.isdisjoint(folders):
            entry = encode(path, self.journal.job, self.journal.began, content)
            try:
                append(self.journal.shared_log, entry, os.O_CREAT)
            except OSError:
                return

    def _on_glob(self, pattern: str) -> None:
        """Remember a glob's last part for `_on_listing`. "**" stands for a search of subfolders."""
        *folders, last = pattern.split("/")
        self._patterns.add("*" if last == "**" else last)
        if any(mark in "".join(folders) for mark in "*?["):
            self._patterns.add("**")

    def _on_listing(self, given: object) -> None:
        """Note a folder's names and the globs sought, unless a library is only searching it."""
        frame: Any = sys._getframe(1).f_back
        if not frame or frame.f_globals is globals():
            return
        if not (path := self.journal.watched_path(given or ".")):
            return
        listers = set()
        while (module := frame.f_globals.get("__name__", "").partition(".")[0]) in LISTERS:
            listers.add(module)
            if module == "pathlib" and frame.f_code.co_name != "iterdir":
                listers.add("glob")
            if not (frame := frame.f_back):
                return
        is_library = not self.journal.watched_path(frame.f_code.co_filename)
        # Libraries look through such folders for modules, packages and files to back up.
        searched = [self.journal.root, *map(os.path.abspath, sys.path)]
        if module.startswith(("importlib", "_frozen")) or (is_library and path in searched):
            return
        patterns = self._patterns if "glob" in listers and self._patterns else {"*"}
        wanted = "/".join(sorted({"*.py", "**"} if "pkgutil" in listers else patterns))
        if (path, wanted) in self._listed:
            return
        self._listed.add((path, wanted))
        try:
            with os.scandir(path) as entries:
                names = sorted(f"{e.name}/" if e.is_dir() else e.name for e in entries)
        except OSError:
            return
        self.journal.note("list", path, wanted, *names)

    def _on_import(self, name: str, library: "str | None", *_: object) -> None:
        if library:
            self._on_library(library)
        if name in SPAWNERS and not _reaches_children():  # note a Python that will not report
            self.journal.note("start", "/", sys.executable, "-S")
        if name.startswith(("torch", "h5py")):
            patches.watch_torch_save(self)
            patches.watch_h5py(self)

    def _on_library(self, given: "Any") -> None:
        file = os.fsdecode(given or "")
        # "own library" is a compiled library of the user's, and "library" an installed one.
        if "/" in file and (path := self.journal.watched_path(file)):
            self.note_read(path)
            self.journal.note("own library")
            self.journal.has_library = True
        elif not file.startswith(STANDARD_LIBRARY) or "-packages/" in file:
            self.journal.note("library")
            self.journal.has_library = True

    def _on_start(self, words: "Any", cwd: "Any" = None) -> None:
        words = [words] if isinstance(words, (str, bytes, os.PathLike)) else words
        self.journal.starts_programs = True
        self.journal.note("start", os.path.abspath(cwd or "."), *map(os.fsdecode, words))

    def _note(self, kind: str, given: object) -> None:
        if path := self.journal.watched_path(given):
            self.journal.note(kind, path)
