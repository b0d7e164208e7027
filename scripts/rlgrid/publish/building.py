"""Building one repository's folder: the best seed's files, the card, the curve and the video."""

from pathlib import Path
from tempfile import TemporaryDirectory

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from rlgrid import UserError
from rlgrid.analysis.curves import as_curve, before_diverging, finite, thin
from rlgrid.analysis.figures.sizes import DRAWING
from rlgrid.publish import choice, repository
from rlgrid.publish.card import Card
from rlgrid.publish.groups import Group
from rlgrid.publish.hub import Account
from rlgrid.publish.repository import CARD, CURVE, MANIFEST, VIDEO, RepositoryManifest
from rlgrid.runs import scoring
from rlgrid.runs.evaluations import EvaluationFolder
from rlgrid.runs.status import Status
from rlgrid.sharing import contents, staging
from rlgrid.sharing.privacy import Privacy
from rlgrid.study import Study

CURVE_POINTS = 200


def build(
    study: Study,
    statuses: list[Status],
    group: Group,
    seeds: list[choice.ScoredSeed],
    video: EvaluationFolder | None,
    folder: Path,
    account: Account | None,
) -> str:
    """Write the repository to `folder`, and return the published seed and its score, in words.

    `statuses` are those of the whole study. `account` is None if nothing is to be uploaded.
    """
    best = choice.best(seeds, study)
    run, root = best.status.run, best.status.folder.root
    files = staging.listed_files(run, best.status.folder)
    if taken := files.keys() & {CARD, CURVE, MANIFEST}:
        key = f"trainers.{run.trainer['name']}.files"
        raise UserError(f"{key} matches {min(taken)}, which rlgrid writes itself")
    if video:
        files[VIDEO] = video.video
    names = sorted([*files, CARD, CURVE, MANIFEST])
    hosts = {s.result.provenance.get("host") or "" for s in statuses if s.result}
    privacy = Privacy(root, hosts, [account.token] if account else [], [run.env, run.params])
    repo = f"{account.owner}/{group.repo}" if account else None
    card = Card(study, statuses, group, seeds, best, sorted(files), repo, privacy)
    manifest = RepositoryManifest(study=study.name, env=card.env, model=card.label, files=names)
    with TemporaryDirectory(dir=folder.parents[1], prefix=".draft-") as scratch:
        draft = Path(scratch)
        staging.stage(files, draft, privacy, study.file.publish.verbatim)
        with DRAWING:
            _draw_curves([seed.status for seed in seeds], best.status, draft / CURVE)
        (draft / CARD).write_text(card.text(), encoding="utf-8")
        (draft / MANIFEST).write_text(manifest.model_dump_json(indent=1) + "\n", encoding="utf-8")
        for name in names:
            if contents.holds(draft / name, privacy.secrets):
                source = "the study's settings" if name == CARD else f"seed {run.seed}"
                raise UserError(f"{name} holds an access token or key, from {source}")
        repository.install(draft, folder, manifest)
    if best.spread is None:
        return f"seed {run.seed}, with {best.score:.2f}; all seeds {card.mean_over_seeds}"
    return f"seed {run.seed}, mean reward {card.mean_reward}"


def _draw_curves(statuses: list[Status], published: Status, path: Path) -> None:
    figure = Figure(figsize=(7, 3.2), dpi=120)
    axes = figure.add_axes((0.11, 0.15, 0.86, 0.75), xlabel="env steps", ylabel="return")
    lines = {}
    for status in statuses:
        points = as_curve(scoring.points(status.run, status.folder))
        diverged = bool(status.result and status.result.score is None)
        curve = thin(before_diverging(points) if diverged else finite(points), CURVE_POINTS)
        chosen = status is published
        label = f"seed {status.run.seed} (published)" if chosen else "other seeds"
        [lines[label]] = axes.plot(
            *curve.T,
            color="#0072B2" if chosen else "#aaaaaa",
            linewidth=2 if chosen else 1,
            marker="o" if len(curve) == 1 else "",
            zorder=3 if chosen else 2,
        )
        if diverged:
            [lines["diverged here"]] = axes.plot(*curve[-1:].T, "x", color="#D55E00", zorder=4)
    axes.legend(
        lines.values(), lines, loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False
    )
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#eeeeee")
    figure.savefig(path, metadata={"Software": None})
