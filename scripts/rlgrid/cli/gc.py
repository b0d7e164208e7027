"""`rlgrid gc`: removing from results/ what nothing wants."""

import sys
from contextlib import suppress
from pathlib import Path

from rlgrid import UserError
from rlgrid.cli.contents import REMOVED, Entry
from rlgrid.cli.inventory import Inventory
from rlgrid.cli.listing import in_words, show
from rlgrid.files import remove_tree
from rlgrid.runs.job_folder import RESULTS
from rlgrid.terminal import console, errors


def gc(yes: bool, everything: bool, ignored: list[Path]) -> None:
    inventory = _beyond_doubt(ignored)
    sized = [(entry, entry.size()) for entry in inventory.unwanted]
    if not sized:
        console.print("Nothing to remove.")
        return
    show(sized, everything)
    _mention_s3(inventory)
    sizes = {entry.path: size for entry, size in sized}
    if not yes:
        if not _agrees(f"Remove {_amount(list(sizes.values()))}?"):
            return
        inventory = _beyond_doubt(ignored)  # the answer may have taken hours
    removed, failures = [], 0
    for entry in inventory.unwanted:
        try:
            if entry.path in sizes:
                _remove_locked(entry, inventory)
                removed.append(sizes[entry.path])
        except (UserError, OSError) as problem:
            errors.print(f"{entry.path} stays: {problem}", style="yellow")
            failures += 1
    console.print(f"Removed {_amount(removed)}.")
    if failures:
        raise UserError(f"{failures:,} could not be removed.")


def _beyond_doubt(ignored: list[Path]) -> Inventory:
    inventory = Inventory(ignored)
    if inventory.doubts:
        advice = "Nothing was removed. To leave out a file that is no study, add --ignore FILE."
        raise UserError("\n".join(["It is not clear what is wanted.", *inventory.doubts, advice]))
    if not inventory.files:
        raise UserError("This folder has no study file. Nothing was removed.")
    return inventory


def _amount(sizes: list[int]) -> str:
    return f"{len(sizes):,} folder{'s' * (len(sizes) != 1)}, {in_words(sum(sizes))}"


def _agrees(question: str) -> bool:
    if not (sys.stdin and sys.stdin.isatty()):
        console.print(f"{question} There is no terminal to ask, so nothing was removed. Add --yes.")
        return False
    with suppress(EOFError):
        if input(f"{question} [y/N] ").strip().lower() in ("y", "yes"):
            return True
    console.print("Nothing was removed.")
    return False


def _mention_s3(inventory: Inventory) -> None:
    folders = filter(None, map(inventory.folder, inventory.unwanted))
    jobs = filter(None, (folder.read_job() for folder in folders))
    for url in sorted({job.where["url"] for job in jobs if "url" in job.where}):
        console.print(f"Their copies in {url} stay.")


def _remove_locked(entry: Entry, inventory: Inventory) -> None:
    lock = inventory.lock(entry)
    if lock and not lock.try_acquire("rlgrid gc"):
        raise UserError(f"it is in use by {lock.holder()}")
    try:
        _remove(Path(entry.path), entry.parts or [])
    finally:
        if lock:
            lock.release()


def _remove(folder: Path, parts: list[str]) -> None:
    """Large parts are first moved aside, so that a kill leaves no half checkpoint to go on from."""
    aside = folder / REMOVED
    if REMOVED in parts:
        remove_tree(aside)
    aside.mkdir()
    for index, name in enumerate(parts):
        with suppress(FileNotFoundError):
            if name != REMOVED:
                (folder / name).rename(aside / str(index))
    remove_tree(aside)
    emptied = {parent for name in parts if "/" in name for parent in Path(name).parents[:-1]}
    for inner in sorted(emptied, reverse=True):
        with suppress(OSError):
            (folder / inner).rmdir()
    with suppress(OSError):  # as soon as one holds anything else
        while folder != RESULTS:
            folder.rmdir()
            folder = folder.parent
