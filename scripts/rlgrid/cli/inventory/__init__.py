"""What lies in results/, and why each thing is kept, for `rlgrid ls` and `rlgrid gc`."""

from rlgrid.cli.inventory.contents import Item
from rlgrid.cli.inventory.reasons import Inventory

__all__ = ["Inventory", "Item"]
