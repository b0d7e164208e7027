# These are jobs like a training's, on the same backend, but on one CPU. {settings} is a hash of
# the command, its episodes and the code that it can reach. The driver writes them to
# evaluation.json in the job's folder, where the command's logs also go.


rule evaluate:
    """Play episodes with one run's files, by its trainer's `evaluate`."""
    input:
        result=ancient("results/runs/{env}/{model}/{run}/result.json"),
        files=driver.repositories.model_files,
    output:
        update("results/evaluations/{env}/{model}/{run}/{settings}/result.json"),
    log:
        "results/evaluations/{env}/{model}/{run}/{settings}/logs/runner.log",
    wildcard_constraints:
        env="[^/]+",
        model="[^/]+",
        run=r"\d+-[0-9a-f]+",
        settings="[0-9a-f]+",
    conda:
        lambda wildcards: driver.conda(driver.repositories.run(wildcards))
    resources:
        **driver.resources.for_rule(driver.repositories.run, gpus=0, nodes=1),
    params:
        runner=driver.runner,
    shell:
        "exec {params.runner} {wildcards.env}/{wildcards.model}/{wildcards.run}/{wildcards.settings}"


# Record the best seed of one env × model, by its trainer's `video`.
use rule evaluate as video with:
    input:
        scores=driver.repositories.scores_behind_video,
    output:
        update("results/evaluations/{env}/{model}/{run}/{settings}/result.json"),
        update("results/evaluations/{env}/{model}/{run}/{settings}/replay.mp4"),
    wildcard_constraints:
        env="[^/]+",
        model="[^/]+",
        run="best",
        settings="[0-9a-f]+",
