include: "rules/common.smk"


rule all:
    """Train and evaluate what is missing, then write the tables and the report."""
    input:
        f"{REPORT}/index.html",


include: "rules/train.smk"
include: "rules/decide.smk"
include: "rules/aggregate.smk"
include: "rules/report.smk"
include: "rules/evaluate.smk"
include: "rules/publish.smk"
include: "rules/doctor.smk"
