rule rlgrid_doctor:
    """The target of `rlgrid doctor`: one checkup for each trainer. It trains nothing."""
    input:
        driver.doctor.results,


rule rlgrid_checkup:
    """Try what one trainer needs, in a short job with the resources of its largest run."""
    output:
        update("results/jobs/doctor/{checkup}/result.json"),
    log:
        "results/jobs/doctor/{checkup}/logs/runner.log",
    conda:
        lambda wildcards: driver.conda(driver.doctor.run(wildcards))
    threads: lambda wildcards: driver.resources.of(driver.doctor.run(wildcards), "threads")
    resources:
        **driver.resources.for_rule(driver.doctor.run) | {"runtime": 10, "nodes": 1},
    params:
        runner=driver.runner,
    shell:
        "exec {params.runner} results/jobs/doctor/{wildcards.checkup}"
        " --threads {threads} --gpus {resources.gpu}"
