"""Kinds of files, by their names. They matter only where what a run read could not be seen."""

from fnmatch import fnmatchcase

PROGRAMS = (
    *(".py", ".pyx", ".sh", ".bash", ".slurm", ".sbatch", ".jl", ".R", ".lua", ".js", ".ts", ".rs"),
    *(".c", ".cc", ".cpp", ".cu", ".h", ".hpp", ".java", ".go", ".pl", ".rb", ".mk", "Makefile"),
)
SETTINGS = (".yaml", ".yml", ".toml", ".json", ".gin", ".cfg", ".ini", ".conf", ".xml", ".urdf")
# Written for people to read.
PROSE = (
    *(".md", ".rst", ".tex", ".bib", ".pdf", ".html", ".ipynb", ".svg", ".gif", ".mp4"),
    *(".log", ".out", ".err", ".gitignore", ".gitkeep", ".DS_Store", ".swp", "~", "LICENSE"),
)
# Python hands these to compiled libraries, such as MuJoCo and h5py, by name.
FOR_LIBRARIES = (
    *(".xml", ".mjcf", ".mjb", ".urdf", ".sdf", ".usd", ".usda", ".stl", ".obj", ".dae", ".glb"),
    *(".h5", ".hdf5", ".nc", ".parquet", ".arrow", ".feather", ".tfrecord", ".mdb", ".wad"),
    *(".safetensors", ".onnx", ".pb", ".bin", ".rom"),
)


def is_code(name: str) -> bool:
    return name.endswith(PROGRAMS + SETTINGS)


def is_excluded(name: str, patterns: list[str]) -> bool:
    """Whether a trainer's `code` leaves the file out, with a pattern that begins with `!`."""
    excluded = (p[1:].removeprefix("./").rstrip("/") for p in patterns if p.startswith("!"))
    return any(fnmatchcase(f"{name}/", f"{pattern}/*") for pattern in excluded)
