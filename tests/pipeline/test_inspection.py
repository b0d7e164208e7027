"""Snakemake's own views of a study."""

import re
import zipfile

from harness import REPOSITORY, TOY


def edges(graph):
    names = dict(re.findall(r'(\d+)\[label = "(\w+)', graph))
    return sorted((names[a], names[b]) for a, b in re.findall(r"(\d+) -> (\d+)", graph))


def plans(summary):
    rows = (line.split("\t") for line in summary.splitlines() if line.startswith("results/"))
    return sorted({(row[2], row[4], row[5]) for row in rows})


def test_every_view_shows_the_whole_study_finished_or_not(study):
    study.write(seeds=2)
    study.snakemake("--report", "before.html")
    study.snakemake()
    assert plans(study.snakemake("--summary")) == [
        (rule, "ok", "no update") for rule in ("aggregate", "report", "train")
    ]
    study.snakemake("--report", "after.zip")
    with zipfile.ZipFile(study.root / "after.zip") as archive:
        assert {"index.html", "runs.csv", "curves.png"} <= {
            name.rpartition("/")[2] for name in archive.namelist()
        }

    study.write(seeds=3)
    assert edges(study.snakemake("--dag")).count(("train", "aggregate")) == 3
    assert {("train", "ok", "no update"), ("train", "missing", "update pending")} <= set(
        plans(study.snakemake("--summary"))
    )
    (result, _) = study.root.glob("results/runs/*/*/*/result.json")
    study.snakemake("--delete-all-output", "all", str(result.relative_to(study.root)))
    assert not (study.root / "results/reports/toy/runs.csv").exists()
    assert len(list(study.root.glob("results/runs/*/*/*/result.json"))) == 2


def test_the_documented_rule_graph_is_the_real_one_and_lint_passes(study):
    player = "python {root}/toy_trainer.py {episodes} {output}"
    trainer = TOY | {"evaluate": player, "video": player}
    study.write(trainers={"toy": trainer}, publish={"hub": {}}, evaluations={"heldout": {}})
    page = (REPOSITORY / "docs/architecture.md").read_text()
    documented = sorted(re.findall(r"(\w+) --> (\w+)", page))
    assert edges(study.snakemake("publish_all", "--rulegraph")) == documented
    assert "good condition" in study.snakemake("--lint")


def test_each_path_that_the_architecture_names_exists():
    page = (REPOSITORY / "docs/architecture.md").read_text()
    package = REPOSITORY / "scripts/rlgrid"
    paths = {str(path) for path in [*package.rglob("*"), *(REPOSITORY / "rules").iterdir()]}
    named = re.findall(
        r"`(?!scripts/|tests/|results/|docs/|templates/|rules/`)([a-z_/0-9]+(?:\.py|\.smk|/))`",
        page,
    )
    assert len(named) > 100
    missing = [name for name in named if not any(p.endswith(f"/{name.rstrip('/')}") for p in paths)]
    assert not missing
