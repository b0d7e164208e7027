"""`rlgrid init`: make a study folder."""

from argparse import Namespace

from rlgrid.cli import scaffold
from rlgrid.terminal import console


def main(options: Namespace) -> None:
    folder = options.folder
    for name in scaffold.init(folder):
        console.print(f"Kept your own {folder / name}.")
    console.print(f"Made a study in {folder}. Edit its config.yaml, then run `snakemake` there.")
