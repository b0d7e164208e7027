# The study, and what all rules share. A user's own rules have `study` and `config` too.

from rlgrid.driver import Driver

driver = Driver(workflow)
study = driver.study_for_rules
config.update(study.config)

REPORT = f"results/reports/{study.folder_name}"
PUBLISH = f"results/publish/{study.folder_name}"
LOGS = f"results/logs/{study.folder_name}"


def in_snakemakes_report(path, **options):
    """`--report` refuses a marked file that is missing, as it is in an unfinished study."""
    return report(path, category=study.name, **options) if Path(path).exists() else path
