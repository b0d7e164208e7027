"""Writing an archive: laying it out in a folder, checking that, and packing it."""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import chdir
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from rlgrid import UserError
from rlgrid.adaptive.wanted import Resolver, WantedRuns
from rlgrid.analysis.style import SLOTS
from rlgrid.backends.queues import survey
from rlgrid.code.editions import Editions
from rlgrid.code.evaluations import reads_of
from rlgrid.code.stored import RENAMED
from rlgrid.credentials import Secrets
from rlgrid.exchange.authors import Authors, find_authors
from rlgrid.exchange.cleaning import Cleaner
from rlgrid.exchange.run_copies import RunCopies
from rlgrid.exchange.setup_files import EDITABLE, write_setup, write_wheel
from rlgrid.exchange.study_copy import StudyCopy
from rlgrid.exchange.used_code import CodeWriter, UsedCode
from rlgrid.exchange.zipping import zip_files
from rlgrid.files import read_json, write_json, write_text, writing
from rlgrid.nested import with_texts
from rlgrid.runs import commits
from rlgrid.runs.evaluations import EvaluationFolder
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.job_folder import RESULTS
from rlgrid.runs.reads import NO_READS
from rlgrid.runs.run import HASH_LENGTH, Run, folder_name
from rlgrid.runs.status import LIVE, Status, read_status
from rlgrid.study import Study, evaluations, load_study
from rlgrid.terminal import warn_unreachable
from rlgrid.words import counted, listed


class Options(NamedTuple):
    anonymous: bool
    checkpoints: bool
    hide: list[str]
    allow: list[str]


class Archive:
    """A study's runs as `snakemake report` shows them, ready to be written."""

    def __init__(self, study: Study, root: Path, options: Options) -> None:
        self._wanted, self._root, self._options = WantedRuns(study, root), root, options
        stored, worktree = self._wanted.stored, self._wanted.worktree
        self._resolver = Resolver(Editions(stored, replaces=False, call=None, trains=False))
        self.study = self._resolver.study()
        self.statuses = survey(self.study.all_runs, root, warn_unreachable)
        compared = [status for status in self.statuses if status.run.is_compared]
        self.finished = sum(bool(status.result) for status in compared)
        self.unfinished = len(compared) - self.finished
        if not self.finished:
            raise UserError(f"No run of the study {study.name!r} has finished in {root / RESULTS}.")
        self._begun = [s for s in self.statuses if s.result or (s.attempts and s.state not in LIVE)]
        self._evaluations = [
            (e, e.folder) for e in evaluations.survey(study, self.statuses) if e.folder
        ]
        self._reads = {run.id: stored.reads_of(run) for run in self.study.all_runs}
        self._reads |= {f.id: reads_of(f.id, worktree) or NO_READS for _, f in self._evaluations}
        secrets = Secrets([study.source.values, study.source.changes])
        self.used = UsedCode(self._reads.values(), worktree)
        self.authors = self._find_authors() if options.anonymous else None
        self._cleaner = Cleaner(secrets, self.authors, options.hide)
        self._code = CodeWriter(self.used, worktree, self._cleaner)

    def write(self, file: Path, scaffold: dict[Path, str]) -> None:
        """`scaffold` has the files that make a folder a study folder."""
        file.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".rlgrid-", dir=file.parent) as draft:
            top = Path(draft).absolute() / folder_name(self._cleaner.clean_setting(self.study.name))
            target = top / self._code.subfolder
            self._code.write(top)
            study = StudyCopy(self.study, self._root, self._cleaner)
            study.write(target)
            for name, text in scaffold.items():
                cleaned = self._cleaner.clean_file(name.name, text.encode())
                write_text(target / name, cleaned.decode(), durable=False)
            runs = self._write_results(target, RunCopies(target, study, self._cleaner))
            workflow = Path(draft).absolute() / ".workflow"
            wheel = write_wheel(target, workflow, self._cleaner)
            write_setup(
                top,
                wheel,
                finished=list(self._finished(runs)),
                unfinished=self.unfinished,
                missing=self._code.missing(),
                sites={site for reads in self._reads.values() for site in reads.sites},
            )
            paths = (Path(at, name) for at, _, names in os.walk(top) for name in names)
            files = {str(path.relative_to(top)): path for path in sorted(paths)}
            self._check_scores(target)
            if self._options.anonymous:
                # The rest of the wheel is rlgrid's source, which is the same for every author.
                checked = {name: path for name, path in files.items() if path != wheel}
                self._check_anonymous(checked | {f"rlgrid's {n}": workflow / n for n in EDITABLE})
            with writing(file) as packed:
                zip_files({f"{top.name}/{name}": path for name, path in files.items()}, packed)

    def _find_authors(self) -> Authors:
        folders = [*(status.folder for status in self._begun), *(f for _, f in self._evaluations)]
        facts = [attempt.provenance for folder in folders for attempt in folder.read_attempts()]
        hosts, made_at = ({f[key] for f in facts if f.get(key)} for key in ("host", "commit"))
        roots = {reads.root for reads in self._reads.values()}
        if (unknown := commits.unknown(self._root, made_at)) and not self._options.hide:
            raise UserError(
                f"Runs were made at {counted(len(unknown), 'commit')} that this clone lacks, such "
                f"as {min(unknown)[:8]}, so their authors' names are not known. "
                "Type `git fetch`, or give each name with `--hide NAME`."
            )
        authors = find_authors(
            self.used.project, self.used.paths, self._root, roots, hosts, made_at
        )
        allowed = {word.lower() for word in self._options.allow}
        names = {n: whose for n, whose in authors.names.items() if n.lower() not in allowed}
        return replace(authors, names=names | dict.fromkeys(self._options.hide, "a hidden"))

    def _write_results(self, target: Path, copies: RunCopies) -> dict[str, Run]:
        """Write results/, and return each run as the archive has it, by its id here."""
        runs = {run.id: copies.cleaned(run) for run in self.study.all_runs}
        for status in self._begun:
            id = status.run.id
            folder = copies.write(status, runs[id], self._wanted.stored.code(id))
            if self._reads[id] is not NO_READS:
                self._code.reads(self._reads[id]).write(folder)
            if self._options.checkpoints and status.result and not status.run.trial:
                copies.write_model(status, folder)
        if copies.renamed:
            write_json(target / RENAMED, copies.renamed, durable=False)
        if colours := read_json(self._root / SLOTS):
            shown = {run.label for run in self.study.runs}
            kept = {model: slot for model, slot in colours.items() if model in shown}
            write_json(target / SLOTS, with_texts(kept, self._cleaner.clean_setting), durable=False)
        self._code.write_keeps(target, self._reads)
        if self._evaluations or self.study.tunings:
            with chdir(target):
                self._write_under_new_names(load_study(), target, runs, copies)
        return runs

    def _write_under_new_names(
        self, study: Study, target: Path, runs: dict[str, Run], copies: RunCopies
    ) -> None:
        """Write evaluations and ledgers, whose names follow from the archive's own study file."""
        for entry, source in self._evaluations:
            run = runs[entry.status.run.id]
            evaluation = study.file.evaluations[self._cleaner.clean_setting(entry.name)]
            of_code = source.id.rpartition("/")[2][HASH_LENGTH:]
            id = f"{run.id}/{evaluations.settings_hash(run, evaluation)}{of_code}"
            copies.write_evaluation(source, folder := EvaluationFolder(target, id))
            self._code.reads(self._reads[source.id]).write(folder)
        tuners = WantedRuns(study, target).resolver.tuners
        for ours, archived in zip(self._resolver.tuners, tuners, strict=True):
            path = archived.ledger.path.with_name(f"{archived.ledger.search}-archive.json")
            reads = {id: self._code.reads(each) for id, each in sorted(ours.ledger.reads.items())}
            replace(ours.ledger, path=path, reads=reads).write()
            if stored := read_json(path):
                write_json(path, with_texts(stored, self._cleaner.clean_setting), durable=False)

    def _finished(self, runs: dict[str, Run]) -> Iterator[tuple[Run, dict[str, list[str]]]]:
        for status in self.statuses:
            if status.result and status.run.is_compared:
                main = status.result.provenance.get("packages", {})
                imported = self._reads[status.run.id].packages
                was_observed = imported or status.result.code
                yield (
                    runs[status.run.id],
                    imported if was_observed else {n: [main[n]] for n in main},
                )

    def _check_scores(self, target: Path) -> None:
        """Fail unless the archive's study finds the same scores as ours."""
        with chdir(target):
            runs = WantedRuns(load_study(), target).as_stored.runs
        found = [read_status(run, RunFolder(target, run.id)) for run in runs]
        by_id = {status.run.id: status for status in self.statuses}
        ours = [by_id[run.id] for run in self.study.runs]
        if list(map(_outcome, found)) != list(map(_outcome, ours)):
            raise UserError(
                "The archive would not give the study's scores, so none was written. That happens "
                "if hiding a word or a secret makes two settings equal."
            )

    def _check_anonymous(self, files: dict[str, Path]) -> None:
        places = defaultdict(list)
        for what, where in self._cleaner.leftovers(files):
            places[what].append(where)
        if places:
            lines = [
                "The archive would not be anonymous, so none was written.",
                *(f"  {what} is in {listed(own, 3)}." for what, own in places.items()),
                "`--hide WORD` replaces a name even in code, and `--allow WORD` leaves it.",
            ]
            raise UserError("\n".join(lines))


def _outcome(status: Status) -> object:
    return status.run.seed, status.result and (status.result.score, status.result.steps)
