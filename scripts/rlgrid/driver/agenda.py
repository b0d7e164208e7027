"""What a call is to do, which changes from one pass of Snakemake to the next."""

from dataclasses import dataclass

READING_TARGETS = {"report", "sync"}  # they need no lock, and work beside a live driver


@dataclass
class Agenda:
    """What the present pass does. The driver's parts share it, and `begin` fills it in later."""

    trains: bool = True
    evaluates: bool = True
    publishes: bool = False
    forces_evaluations: bool = False
    needs_all_runs: bool = False  # a user's own rules get no tables while a run is missing
    shows_all: bool = False  # finished runs are in the DAG too
    has_trained: bool = False  # in an earlier pass

    @property
    def trains_now(self) -> bool:
        """Whether the present pass asks for runs."""
        return self.trains and not self.has_trained

    def inspect(self) -> None:
        """Prepare for a call that only shows the DAG, such as `--dag` or `--summary`."""
        self.shows_all = True

    def begin(
        self, targets: set[str], finished_only: bool, forces_evaluations: bool, has_own_rules: bool
    ) -> None:
        """Prepare for the first pass. `publish.finished_only` means publishing without training."""
        only_reads = targets <= READING_TARGETS
        self.publishes = "publish_all" in targets
        self.trains = not (only_reads or (self.publishes and finished_only))
        self.evaluates = not only_reads
        self.forces_evaluations = forces_evaluations
        self.needs_all_runs = has_own_rules

    def end_training(self) -> None:
        """Prepare for the pass that follows once tunings and rounds of seeds are over."""
        self.has_trained = True
        self.evaluates = False

    def use_finished_runs(self) -> None:
        """Prepare for a pass that neither trains nor evaluates, such as that after a failure."""
        self.trains = False
        self.evaluates = False
