"""`rlgrid gc`: remove from results/ what `inventory/` finds no reason to keep."""

import sys
from argparse import Namespace
from contextlib import nullcontext, suppress
from pathlib import Path

from rlgrid import UserError
from rlgrid.cli.common import holding
from rlgrid.cli.inventory.contents import REMOVED, Item
from rlgrid.cli.inventory.reasons import Inventory
from rlgrid.cli.ls import print_items, total_size
from rlgrid.files import remove_tree
from rlgrid.runs.job_folder import RESULTS
from rlgrid.terminal import console, errors
from rlgrid.words import counted


def main(options: Namespace) -> None:
    inventory = _certain_inventory(options.ignore)
    shown = inventory.unwanted
    if not shown:
        console.print("Nothing to remove.")
        return
    print_items(shown, options.all)
    folders = filter(None, map(inventory.job_folder, inventory.unwanted))
    jobs = filter(None, (folder.read_job() for folder in folders))
    for url in sorted({job.where["url"] for job in jobs if "url" in job.where}):
        console.print(f"Their copies in {url} stay.")
    if not options.yes:
        if not _user_agrees(f"Remove {_amount(shown)}?"):
            return
        inventory = _certain_inventory(options.ignore)  # the answer may have taken hours
    as_shown = {item.path: item for item in shown}  # with the sizes that they had
    agreed = [item for item in inventory.unwanted if item.path in as_shown]
    removed = []
    for item in agreed:
        try:
            lock = inventory.lock(item)
            with holding(lock, "rlgrid gc", "it") if lock else nullcontext():
                _remove(Path(item.path), item.removable or [])
            removed.append(as_shown[item.path])
        except (UserError, OSError) as problem:
            errors.print(f"{item.path} stays: {problem}", style="yellow")
    console.print(f"Removed {_amount(removed)}.")
    if failures := len(agreed) - len(removed):
        raise UserError(f"{counted(failures, 'folder')} could not be removed.")


def _certain_inventory(ignored: list[Path]) -> Inventory:
    """Return the inventory. Fail if it is unclear what is wanted, as with a broken study file."""
    inventory = Inventory(ignored)
    if doubts := inventory.wishes.doubts:
        advice = "Nothing was removed. To leave out a file that is not a study, add --ignore FILE."
        raise UserError("\n".join(["It is not clear what is wanted.", *doubts, advice]))
    if not inventory.wishes.study_files:
        raise UserError("This folder has no study file. Nothing was removed.")
    return inventory


def _amount(items: list[Item]) -> str:
    return f"{counted(len(items), 'folder')}, {total_size(items)}"


def _user_agrees(question: str) -> bool:
    if not (sys.stdin and sys.stdin.isatty()):
        console.print(f"{question} There is no terminal to ask, so nothing was removed. Add --yes.")
        return False
    with suppress(EOFError):
        if input(f"{question} [y/N] ").strip().lower() in ("y", "yes"):
            return True
    console.print("Nothing was removed.")
    return False


def _remove(folder: Path, names: list[str]) -> None:
    """Remove the named files and folders from `folder`, and then each folder that is left empty.

    They are first moved aside, so that a kill leaves no half checkpoint to go on from.
    """
    aside = folder / REMOVED
    if REMOVED in names:  # an earlier `rlgrid gc` was killed and left it
        remove_tree(aside)
    aside.mkdir()
    for index, name in enumerate(names):
        with suppress(FileNotFoundError):
            if name != REMOVED:
                (folder / name).rename(aside / str(index))
    remove_tree(aside)
    subfolders = {parent for name in names if "/" in name for parent in Path(name).parents[:-1]}
    for subfolder in sorted(subfolders, reverse=True):
        with suppress(OSError):
            (folder / subfolder).rmdir()
    with suppress(OSError):  # ends the loop at the first folder that is not empty
        while folder != RESULTS:
            folder.rmdir()
            folder = folder.parent
