"""`rlgrid ls`: all that lies in results/, its size, and why it is kept."""

import json
from collections import defaultdict
from pathlib import Path

from humanfriendly import format_size

from rlgrid.cli.contents import Entry
from rlgrid.cli.inventory import Inventory
from rlgrid.terminal import console, errors

MOST_ROWS = 40


def ls(everything: bool, as_json: bool, ignored: list[Path]) -> None:
    inventory = Inventory(ignored)
    sized = [(entry, entry.size()) for entry in inventory.entries]
    if as_json:
        rows = [{"path": e.path, "bytes": n, "kept": e.kept, "note": e.note} for e, n in sized]
        print(json.dumps(rows, indent=1))
    elif sized:
        show(sized, everything)
        free = sum(size for entry, size in sized if not entry.kept)
        total = f"{in_words(sum(size for _, size in sized))} in all"
        can_free = inventory.unwanted and not inventory.doubts
        console.print(f"{total}; `rlgrid gc` would free {in_words(free)}." if can_free else total)
    else:
        console.print("results/ holds nothing.")
    for doubt in inventory.doubts:
        errors.print(f"More may be wanted than this says. {doubt}", style="yellow")


def show(sized: list[tuple[Entry, int]], everything: bool) -> None:
    """Folders with the same verdict share a row, as far as that is needed to fit on a screen."""
    for depth in (None, 4, 3, 2):
        rows: dict[tuple[str, str, bool], list[tuple[Entry, int]]] = defaultdict(list)
        for entry, size in sized:
            place = "/".join(entry.path.split("/")[:depth])
            rows[place, ", ".join(entry.kept) or entry.note, bool(entry.kept)].append((entry, size))
        if everything or len(rows) <= MOST_ROWS:
            break
    lines = []
    for (place, verdict, kept), group in sorted(rows.items()):
        name = f"{place}/ ({len(group):,} entries)" if len(group) > 1 else group[0][0].path
        printable = name if name.isprintable() else ascii(name)
        lines.append((in_words(sum(size for _, size in group)), printable, verdict, kept))
    width = min(70, max(len(name) for _, name, _, _ in lines))
    for size_text, name, verdict, kept in lines:
        console.print(f"{size_text:>11}  {name:{width}}  {verdict}", style="" if kept else "yellow")
    if len(rows) < len(sized):
        console.print("--all lists each one.", style="dim")


def in_words(size: int) -> str:
    return str(format_size(size, binary=True))
