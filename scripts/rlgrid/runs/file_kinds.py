"""Kinds of files, by the ends of their names: programs, settings, prose and data."""

from fnmatch import fnmatchcase

PROGRAMS = (
    *(".py", ".pyx", ".pxd"),
    *(".sh", ".bash", ".zsh", ".slurm", ".sbatch", ".pbs", ".mk", "Makefile"),
    *(".c", ".cc", ".cpp", ".cxx", ".cu", ".cuh", ".h", ".hpp", ".rs", ".go", ".zig", ".f90"),
    *(".jl", ".R", ".r", ".m", ".lua", ".js", ".mjs", ".cjs", ".ts", ".pl", ".pm", ".rb", ".tcl"),
    *(".java", ".kt", ".scala", ".clj", ".cs", ".swift", ".hs", ".ml"),
)
SETTINGS = (".yaml", ".yml", ".toml", ".json", ".gin", ".cfg", ".ini", ".conf", ".xml", ".urdf")
# Written for people to read.
PROSE = (
    *(".md", ".rst", ".tex", ".bib", ".pdf", ".html", ".ipynb", ".svg", ".gif", ".mp4"),
    *(".log", ".out", ".err", ".gitignore", ".gitkeep", ".DS_Store", ".swp", "~", "LICENSE"),
)
SHARDS = (".parquet", ".arrow", ".feather", ".tfrecord")  # their libraries read whole folders
# Python hands these to compiled libraries, such as MuJoCo and h5py, by name.
FOR_LIBRARIES = (
    *(".xml", ".mjcf", ".mjb", ".urdf", ".sdf", ".usd", ".usda", ".stl", ".obj", ".dae", ".glb"),
    *(".h5", ".hdf5", ".nc", ".mdb", ".wad", *SHARDS),
    *(".safetensors", ".onnx", ".pb", ".bin", ".rom"),
)


def is_code(name: str) -> bool:
    """Whether a file is a program or settings, rather than data."""
    return name.endswith(PROGRAMS + SETTINGS)


def is_excluded(name: str, patterns: list[str]) -> bool:
    """Whether a trainer's `code` leaves a file out, with a pattern that begins with `!`."""
    excluded = (p[1:].removeprefix("./").rstrip("/") for p in patterns if p.startswith("!"))
    return any(fnmatchcase(f"{name}/", f"{pattern}/*") for pattern in excluded)
