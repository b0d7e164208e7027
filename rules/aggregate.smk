TABLES = ["table", "envs", "hyperparameters", "compute"]
if study.file.report.reference:
    TABLES.append("ablation")


rule aggregate:
    """The tables of all runs, finished or not.

    Only the runs and evaluations that are still to do are inputs, which keeps a large study cheap,
    and none are for `snakemake report`. A digest stands for all, since dates cannot tell a revert.
    """
    input:
        results=driver.plan.results,
        evaluations=driver.evaluations.results,
        decisions=driver.deciding.awaited,
        baselines=driver.reporting.baseline_files,
    output:
        runs=in_snakemakes_report(f"{REPORT}/runs.csv"),
        curves=f"{REPORT}/curves.csv",
        running=f"{REPORT}/running.csv",
        metrics=f"{REPORT}/metrics.csv",
        summary=in_snakemakes_report(f"{REPORT}/summary.csv"),
        improvement=f"{REPORT}/improvement.csv",
        profiles=f"{REPORT}/profiles.csv",
        efficiency=f"{REPORT}/efficiency.csv",
        baselines=f"{REPORT}/baselines.csv",
        trials=[f"{REPORT}/trials.csv"] if study.tunings else [],
        numbers=f"{REPORT}/numbers.tex",
        for_papers=expand(f"{REPORT}/{{table}}.{{kind}}", table=TABLES, kind=["md", "tex"]),
    log:
        f"{LOGS}/aggregate.log",
    params:
        runs=driver.reporting.runs_digest,
        settings=driver.reporting.table_settings,
        code=driver.reporting.code_digest,
    run:
        driver.reporting.writer().write_tables()
