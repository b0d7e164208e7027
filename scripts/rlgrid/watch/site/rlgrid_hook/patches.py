"""Replacements for the functions through which Python opens files and imports modules.

They hand out the snapshot's copy of an edited file, and note what no audit event tells.
"""

import builtins
import io
import os
import sys
from _frozen_importlib_external import (
    FileFinder,
    SourceFileLoader,
    cache_from_source,
    spec_from_file_location,
)
from stat import S_ISREG

from .copies import content_of
from .journal import SAMPLE, real_open, real_os_open, real_stat

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .observer import Observer


class Replacement:
    """Puts `function` in the place of `module.name`.

    Like a built-in function, it becomes no method in a class, and is pickled by its name.
    """

    def __init__(self, module: "Any", name: str, function: "Any") -> None:
        self.__wrapped__ = real = getattr(module, name)
        self.__name__ = self.__qualname__ = name
        self.__module__ = module.__name__
        self.__doc__ = real.__doc__
        self._function = function
        for able in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
            if real in able:
                able.add(self)
        setattr(module, name, self)

    def __call__(self, *arguments: object, **options: object) -> "Any":
        return self._function(*arguments, **options)

    def __reduce__(self) -> str:
        return self.__name__


def watch_files(observer: "Observer") -> None:
    watched_path = observer.journal.watched_path
    real_open_code, real_readlink = io.open_code, os.readlink

    def source(given: "Any") -> "Any":
        path = watched_path(given)
        return (path and observer.copy_to_read(path)) or given

    def open_(file: "Any", mode: str = "r", *arguments: "Any", **options: "Any") -> "Any":
        if not isinstance(mode, str) or options.get("opener") or not (path := watched_path(file)):
            return real_open(file, mode, *arguments, **options)
        if mode.strip("rbtU") or not (copy := observer.copy_to_read(path)):  # it writes, or no copy
            opened = real_open(file, mode, *arguments, **options)
            if "a" not in mode and opened.writable():
                _after_closing(opened, lambda content: observer.note_written(path, content))
            return opened
        opened = real_open(copy, mode, *arguments, **options)
        _raw_file(opened).name = os.fspath(file)
        return opened

    def os_open(path: "Any", flags: int, mode: int = 0o777, *, dir_fd: "Any" = None) -> int:
        only_reads = dir_fd is None and not flags & (os.O_WRONLY | os.O_RDWR | os.O_CREAT)
        return real_os_open(source(path) if only_reads else path, flags, mode, dir_fd=dir_fd)

    def stat(path: "Any", *, dir_fd: "Any" = None, follow_symlinks: bool = True) -> "Any":
        own = dir_fd is None and watched_path(path)
        try:
            found = real_stat(path, dir_fd=dir_fd, follow_symlinks=follow_symlinks)
        except FileNotFoundError:
            if own and (copy := observer.copy_to_read(own)):
                return real_stat(copy)
            if own:
                observer.journal.note("missing", own)
            raise
        if own and S_ISREG(found.st_mode):
            observer.journal.note("found", own)
            if name := observer.copies.replacement(own):
                return real_stat(f"{observer.journal.snapshot}/{name}")
        return found

    def readlink(path: "Any", *, dir_fd: "Any" = None) -> "Any":
        if dir_fd is None and (own := watched_path(path)) and own.startswith(observer.journal.root):
            observer.journal.note("link", own)
        return real_readlink(path, dir_fd=dir_fd)

    builtins.open = Replacement(io, "open", open_)
    Replacement(io, "open_code", lambda path: real_open_code(source(path)))
    Replacement(os, "open", os_open)
    Replacement(os, "stat", stat)
    Replacement(os, "readlink", readlink)


def _raw_file(file: "Any") -> "Any":
    buffer = getattr(file, "buffer", file)
    return getattr(buffer, "raw", buffer)


def _after_closing(file: "Any", then: "Any") -> None:
    """Call `then` once a file is closed or dropped, with its content if that is known."""
    raw = _raw_file(file)  # it is closed last
    real_write, real_close = raw.write, raw.close
    most = SAMPLE
    start = bytearray()  # the first bytes written: read back later, they may be another run's

    def write(data: "Any") -> "Any":
        count = real_write(data)
        if len(start) <= most:
            start.extend(memoryview(data).cast("B")[: min(count or 0, most + 1)])
        return count

    def close() -> None:
        del raw.close, raw.write
        is_whole = raw.seekable() and 0 < len(start) == raw.tell() <= most and "w" in raw.mode
        real_close()
        then(bytes(start) if is_whole else None)

    if raw is not file:  # a patched unbuffered file would stay open once it is dropped
        raw.close, raw.write = close, write


def watch_imports(observer: "Observer") -> None:
    journal = observer.journal
    real_find, real_code = FileFinder.find_spec, SourceFileLoader.get_code
    sites: dict[str, SitePackages] = {}

    def find_spec(finder: "Any", name: str, target: "Any" = None) -> "Any":
        spec = real_find(finder, name, target)
        folder = finder.path
        if folder.endswith("-packages"):
            if spec and "." not in name:
                sites[folder] = sites.get(folder) or SitePackages(folder)
                for package in sites[folder].packages_of(name):
                    journal.note("package", folder, package)
        elif not (spec and spec.loader) and (own := journal.watched_path(folder)):
            stem = f"{own}/{name.rpartition('.')[2]}"
            for path in (f"{stem}/__init__.py", f"{stem}.py"):
                if observer.copies.replacement(path):  # it has been deleted
                    return spec_from_file_location(name, path)
            journal.note("no module", stem)
        return spec

    def finder_for_deleted(folder: str) -> "Any":
        """Let Python import from a folder that only the snapshot still has."""
        own = journal.watched_path(folder)
        name = own and observer.copies.name_of(own)
        if name and os.path.isdir(f"{journal.snapshot}/{name}"):
            return FileFinder(folder)
        raise ImportError

    def get_code(loader: "Any", name: str) -> "Any":
        if path := journal.watched_path(loader.path):
            if copy := observer.copy_to_read(path):
                return loader.source_to_code(content_of(copy), loader.path)
            observer.note_read(path)
            if not _drop_stale_bytecode(path):
                return loader.source_to_code(loader.get_data(path), loader.path)
        return real_code(loader, name)

    FileFinder.find_spec = find_spec  # type: ignore[method-assign, assignment]
    SourceFileLoader.get_code = get_code  # type: ignore[method-assign, assignment]
    sys.path_hooks.append(finder_for_deleted)


def _drop_stale_bytecode(path: str) -> bool:
    """Delete bytecode that is older than its source. Return False if that fails."""
    try:
        bytecode = cache_from_source(path)
        if real_stat(bytecode).st_mtime_ns <= real_stat(path).st_ctime_ns:
            os.remove(bytecode)  # Python goes by size and whole seconds, and misses a quick edit
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return True


def run_script(observer: "Observer", file: str, always: bool = False) -> None:
    """Note the main script, which Python opens in C. If edited, run its copy instead, and exit.

    `always` runs an unedited one too, for start.py, which has taken the script's place.
    """
    path = observer.journal.watched_path(file)
    copy = path and observer.copy_to_read(path)
    if path and not copy:
        observer.note_read(path)
    source = content_of(copy or file) if copy or always else None  # if edited, the snapshot's
    if source is None:
        return
    main = vars(sys.modules["__main__"])
    main.update(
        __file__=file, __doc__=None, __cached__=None, __loader__=SourceFileLoader("__main__", file)
    )
    exec(compile(source, file, "exec", dont_inherit=True), main)
    sys.exit()


def watch_h5py(observer: "Observer") -> None:
    """Note the files that h5py opens in C, as with most data sets for offline learning."""
    files = sys.modules.get("h5py._hl.files")
    real = getattr(files, "make_fid", None)
    if not real or isinstance(real, Replacement):
        return

    def make_fid(name: bytes, mode: str, *arguments: object, **options: object) -> object:
        if mode in ("r", "r+", "a") and (path := observer.journal.watched_path(name)):
            observer.note_read(path)
        if mode != "r":
            observer.note_write(name)
        return real(name, mode, *arguments, **options)

    Replacement(files, "make_fid", make_fid)


def watch_torch_save(observer: "Observer") -> None:
    """Note the files that `torch.save` writes in C, as with most checkpoints."""
    writer: Any = getattr(sys.modules.get("torch.serialization"), "_open_zipfile_writer_file", None)
    if not writer or hasattr(writer, "is_watched"):
        return
    real_init, real_exit = writer.__init__, writer.__exit__

    def begin(self: "Any", name: "Any") -> None:
        observer.note_write(name)
        self.watched_path = observer.journal.watched_path(name)
        real_init(self, name)

    def end(self: "Any", *error: object) -> None:
        real_exit(self, *error)
        if self.watched_path:
            observer.note_written(self.watched_path)

    writer.__init__, writer.__exit__ = begin, end
    writer.is_watched = True


class SitePackages:
    """A site-packages folder. Packages are named as their folders are, such as `numpy-2.1.0`."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        names = os.listdir(folder)
        records = (name for name in names if name.endswith((".dist-info", ".egg-info")))
        self._records = {name.partition("-")[0].lower(): name for name in records}
        self._modules = {name.partition(".")[0].lower() for name in names if "-" not in name}
        self._others: dict[str, bytes] | None = None

    def packages_of(self, module: str) -> "list[str]":
        if module.lower() in self._records:
            found = [self._records[module.lower()]]
        else:  # the names differ, as with `yaml` of PyYAML, so search the packages' file lists
            if self._others is None:
                unmatched = self._records.keys() - self._modules
                self._others = {self._records[name]: self._files(name) for name in unmatched}
            starts = [os.fsencode(f"\n{module}{end}") for end in "/.\n"]
            found = [name for name, text in self._others.items() if any(s in text for s in starts)]
        return ["-".join(name.rpartition(".")[0].split("-")[:2]) for name in found]

    def _files(self, package: str) -> bytes:
        """Return the lines that list a package's modules or files."""
        record = f"{self._folder}/{self._records[package]}"
        listed = content_of(f"{record}/top_level.txt") or content_of(f"{record}/RECORD") or b""
        return b"\n%s\n" % listed
