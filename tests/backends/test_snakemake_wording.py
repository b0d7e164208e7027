"""The driver does not depend on the words of Snakemake's errors."""

from slurm_helpers import before_the_rules

REWORDING = """
import snakemake.workflow

def reworded(error, *_, really=snakemake.workflow.WorkflowError.__init__, **__):
    really(error, "Other words.")

snakemake.workflow.WorkflowError.__init__ = reworded
"""


def test_a_failed_run_is_summed_up_whatever_snakemake_calls_that(study):
    before_the_rules(study, REWORDING)
    study.write(params={"crash_at": 0})
    output = study.snakemake("--retries", "0", code=1)
    assert "0 of 1 runs finished" in output and "Other words" not in output
