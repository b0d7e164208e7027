# Only a study with `tune` or `seeds: {min, max}` has these jobs, until all its runs are known.
# One with thousands of runs to train has `decide` too, and gets them in portions.


# Bring a trial to the step at which it is scored. It is a run, with its full `steps`.
use rule train as trial with:
    output:
        update("results/runs/{env}/{model}/{seed}-{hash}/held-{step}"),
    log:
        "results/runs/{env}/{model}/{seed}-{hash}/logs/runner-{step}.log",
    wildcard_constraints:
        env="[^/]+",
        model="[^/]+",
        seed=r"\d+",
        hash="[0-9a-f]+",
        step=r"\d+",


rule decide:
    """Stands for the runs that Snakemake is told of later. The driver adds each to the queue.

    While results decide, a call runs until this rule first, and then goes for its own targets.
    """
    input:
        driver.deciding.first_inputs,
        from_queue(driver.deciding.queue, finish_sentinel=driver.deciding.END),
    output:
        temp(touch(driver.deciding.flag)),
    log:
        f"{LOGS}/decide.log",
