rule publish_all:
    """Train what is missing, build a repository per env × model, and upload what is asked for."""
    input:
        report=rules.report.output.page,
        repositories=driver.repositories.final_outputs,
    log:
        f"{LOGS}/publish_all.log",
    run:
        driver.publishing.send_report()


rule repository:
    """The card of one env × model and, beside it, the best seed's files, its video and curve.png.

    Only the card is declared, so that files which a user has added there stay. `update` keeps the
    earlier card if the job fails.
    """
    input:
        scores=driver.repositories.scores,
        video=driver.repositories.video,
        runs=rules.aggregate.output.runs,  # a diverged seed counts as the worst of all
    output:
        update(f"{PUBLISH}/{{repo}}/README.md"),
    log:
        f"{LOGS}/repository/{{repo}}.log",
    wildcard_constraints:
        repo="[^/]+",
    resources:
        repositories=1,  # of `publish.parallel`
    params:
        contents=driver.publishing.contents_digest,
    run:
        driver.publishing.build(wildcards.repo, log[0])


rule upload:
    """Bring one repository on the Hub up to date. It always runs, as the Hub's copy is no file."""
    input:
        rules.repository.output,
    output:
        f"results/uploads/{study.folder_name}/{{repo}}.txt",
    log:
        f"{LOGS}/upload/{{repo}}.log",
    wildcard_constraints:
        repo="[^/]+",
    resources:
        repositories=1,
    run:
        driver.publishing.upload(wildcards.repo, output[0])


rule sync:
    """Upload to the trackers what they have not seen yet. Never trains."""
    log:
        f"{LOGS}/sync.log",
    run:
        driver.publishing.sync()
