rule report:
    """The figures and the page. As a target, it shows what has finished, and never trains."""
    input:
        tables=rules.aggregate.output,
    output:
        page=in_snakemakes_report(f"{REPORT}/index.html"),
        figures=in_snakemakes_report(directory(f"{REPORT}/figures"), patterns=["{figure}.png"]),
    log:
        f"{LOGS}/report.log",
    params:
        runs=driver.reporting.runs_digest,
        settings=driver.reporting.page_settings,
    run:
        driver.reporting.writer().write_page()
