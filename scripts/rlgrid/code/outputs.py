"""Files that look like code, but that trainers write into the study folder.

Their code names them, yet ran without them. So a file is one if it appears while runs train.
"""

from pathlib import Path

from rlgrid.code.store import History
from rlgrid.code.today import Today
from rlgrid.files import stamp
from rlgrid.runs.snapshot import name_of
from rlgrid.study import Study


def note_outputs(study: Study, root: Path) -> None:
    """After the study's latest call has trained, whether or not its driver lived to see that."""
    if not (call := History.read(root).training.get(study.name)):
        return
    began, snapshots = call
    then = Today(study, root, frozen=snapshots)
    known = {name for id in snapshots if (found := then.snapshot(id)) for name in found.files}
    reaches = map(then.reach, {(run.env, run.label): run for run in study.all_runs}.values())
    doubtful, certain = set[Path](), set[Path]()
    for reach in reaches:
        doubtful |= reach.files
        certain |= reach.certain
    new = (path for path in doubtful - certain if (stamp(path) or (0, 0))[1] >= (began - 1) * 1e9)
    with History.changing(root) as history:
        history.outputs += sorted({name_of(path, root) for path in new} - known)
        history.training.pop(study.name, None)
