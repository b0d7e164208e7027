"""`rlgrid ls`: list all that lies in results/, its size, and why it is kept."""

import json
from argparse import Namespace
from collections import defaultdict

from humanfriendly import format_size

from rlgrid.cli.inventory.contents import Item
from rlgrid.cli.inventory.reasons import Inventory
from rlgrid.terminal import console, errors
from rlgrid.terminal.tables import MOST_ROWS


def main(options: Namespace) -> None:
    inventory = Inventory(options.ignore)
    items, doubts = inventory.items, inventory.wishes.doubts
    if options.json:
        rows = [{"path": i.path, "bytes": i.size, "kept": i.kept, "note": i.note} for i in items]
        print(json.dumps(rows, indent=1))
    elif items:
        print_items(items, options.all)
        total = f"{total_size(items)} in all"
        if inventory.unwanted and not doubts:
            total += f"; `rlgrid gc` would free {total_size(inventory.unwanted)}."
        console.print(total)
    else:
        console.print("results/ holds nothing.")
    for doubt in doubts:
        errors.print(f"More may be wanted than this says. {doubt}", style="yellow")


def print_items(items: list[Item], everything: bool) -> None:
    """Print a row for each item. Unless `everything`, group them until they fit on a screen."""
    for depth in (None, 4, 3, 2):
        groups = defaultdict(list)
        for item in items:
            place = "/".join(item.path.split("/")[:depth])
            groups[place, ", ".join(item.kept) or item.note, bool(item.kept)].append(item)
        if everything or len(groups) <= MOST_ROWS:
            break
    rows = []
    for (place, verdict, is_kept), group in sorted(groups.items()):
        name = f"{place}/ ({len(group):,} entries)" if len(group) > 1 else group[0].path
        printable = name if name.isprintable() else ascii(name)
        rows.append((total_size(group), printable, verdict, "" if is_kept else "yellow"))
    width = min(70, max(len(name) for _, name, _, _ in rows))
    for total, name, verdict, style in rows:
        console.print(f"{total:>11}  {name:{width}}  {verdict}", style=style)
    if len(groups) < len(items):
        console.print("--all lists each one.", style="dim")


def total_size(items: list[Item]) -> str:
    return str(format_size(sum(item.size for item in items), binary=True))
