rule train:
    """Bring one env × model × seed to its result. A finished run never trains again.

    The driver writes run.json first, which is all that the job reads. The rest of the folder is
    undeclared, so that Snakemake never deletes it: the trainer's work/, each attempt's log,
    attempts.json and curve.csv. `update` spares a result that another study has just written.
    """
    input:
        parent=ancient(driver.plan.parent),
    output:
        update("results/runs/{env}/{model}/{seed}-{hash}/result.json"),
    log:
        "results/runs/{env}/{model}/{seed}-{hash}/logs/runner.log",
    wildcard_constraints:
        env="[^/]+",
        model="[^/]+",
        seed=r"\d+",
        hash="[0-9a-f]+",
    priority: driver.plan.priority
    conda:
        lambda wildcards: driver.conda(driver.plan.run(wildcards))
    threads: lambda wildcards: driver.resources.of(driver.plan.run(wildcards), "threads")
    resources:
        **driver.resources.for_rule(driver.plan.run),
    params:
        runner=driver.runner,
    shell:
        "exec {params.runner}"
        " results/runs/{wildcards.env}/{wildcards.model}/{wildcards.seed}-{wildcards.hash}"
        " --threads {threads} --gpus {resources.gpu}"
