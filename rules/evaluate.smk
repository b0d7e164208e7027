# The study's `evaluations`, and those that publishing needs. They are jobs on the same backend as
# the runs. {settings} is a hash of the command, its env and params, and its code. The driver writes
# these to evaluation.json in the job's folder, where the logs also go.


rule evaluate:
    """Play episodes with one run's files, by its trainer's `evaluate`."""
    input:
        result=ancient("results/runs/{env}/{model}/{run}/result.json"),
        files=driver.evaluating.model_files,
    output:
        update("results/evaluations/{env}/{model}/{run}/{settings}/result.json"),
    log:
        "results/evaluations/{env}/{model}/{run}/{settings}/logs/runner.log",
    wildcard_constraints:
        env="[^/]+",
        model="[^/]+",
        run=r"\d+-[0-9a-f]+",
        settings="[0-9a-f]+",
    priority: driver.evaluating.priority
    conda:
        lambda wildcards: driver.conda(driver.evaluating.run(wildcards))
    threads: lambda wildcards: driver.resources.of(driver.evaluating.run(wildcards), "threads")
    resources:
        **driver.resources.for_rule(driver.evaluating.run, nodes=1),
    params:
        runner=driver.runner,
    shell:
        "exec {params.runner}"
        " results/evaluations/{wildcards.env}/{wildcards.model}/{wildcards.run}/{wildcards.settings}"
        " --threads {threads} --gpus {resources.gpu}"


# Record the best seed of one env × model, by its trainer's `video`.
use rule evaluate as video with:
    input:
        scores=driver.evaluating.scores_behind_video,
    output:
        update("results/evaluations/{env}/{model}/{run}/{settings}/result.json"),
        update("results/evaluations/{env}/{model}/{run}/{settings}/replay.mp4"),
    wildcard_constraints:
        env="[^/]+",
        model="[^/]+",
        run="best",
        settings="[0-9a-f]+",
