"""Goes ahead of the script of a `python -S`, `-E` or `-I`, which imports no sitecustomize.

It must parse in any Python, however old.
"""


def start():  # type: () -> None
    import os
    import sys

    del sys.argv[0], globals()["start"]
    here = os.path.dirname(__file__)
    is_module = sys.argv[0] == "-m"
    name = sys.argv.pop(1) if is_module else sys.argv[0]
    is_safe = getattr(sys.flags, "isolated", False) or getattr(sys.flags, "safe_path", False)
    sys.path.insert(0, here)
    from_script = os.getcwd() if is_module else os.path.dirname(os.path.realpath(name))
    observer = None
    if hasattr(sys, "addaudithook"):
        from rlgrid_hook import observer as observing
        from rlgrid_hook.patches import run_script

        observer = observing.start(os.environ["RLGRID_JOURNAL"])
    sys.path[:] = [entry for entry in sys.path if entry != here]
    if not is_safe:
        sys.path.insert(0, from_script)
    if observer and not is_module:
        run_script(observer, os.path.abspath(name), always=True)
    import runpy

    if is_module:
        runpy._run_module_as_main(name)  # type: ignore[attr-defined]
    else:
        runpy.run_path(name, run_name="__main__")


start()
