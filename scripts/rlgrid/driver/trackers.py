"""What a call sends to W&B and MLflow, beyond what each run sends by itself."""

from rlgrid import UserError, tracking
from rlgrid.backends.hooks import RuleHooks
from rlgrid.driver.plan import Plan
from rlgrid.runs.folder import report_folder

INCOMPLETE = "Not everything reached the trackers. `snakemake sync` sends the rest."


class Trackers(RuleHooks):
    """The hooks of the rules `sync` and `publish_all`."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan

    def sync(self) -> None:
        if not tracking.sync(self.plan.study, self.plan.latest()):
            raise UserError(INCOMPLETE)

    def send_report(self) -> None:
        folder = report_folder(self.plan.root, self.plan.study.output_name)
        if not tracking.send_report(self.plan.study, folder):
            raise UserError(INCOMPLETE)
