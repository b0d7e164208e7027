"""Why Slurm turns a job away or lets it wait, and whether that can pass."""

import re

# squeue's reasons that end only if an administrator changes the partition, or changes it back.
OF_A_PARTITION = re.compile("Partition(TimeLimit|NodeLimit|Config)")
# Those that never end by themselves. InvalidAccount and InvalidQOS do, once the database is back.
LASTING = re.compile(
    rf"{OF_A_PARTITION.pattern}|BadConstraints|(Account|QOS)NotAllowed|MaxMemPerLimit"
    r"|(QOS|Assoc)Max\w+Per(Job|Node)\w*|QOSMin\w+"
)
# sbatch's refusals that are known to be final. Any other may pass.
FINAL = re.compile(
    rf"{LASTING.pattern}|(?i:invalid (partition|account|qos|feature|generic resource|option|--)"
    r"|invalid (wckey|license|node|trackable|gres)|no partition specified|nodes not in this"
    r"|unrecognized option|(node|partition) configuration (is )?not available"
    r"|can ?not be satisfied|time limit is invalid|more processors requested"
    r"|specification invalid|not permitted|permission denied|reservation is invalid)"
)
# The first that matches names the key of `resources` to change.
KEYS = {
    "wckey|license|node name|nodes not in": "`slurm_extra`",
    "gres|generic resource|trackable": "`resources.gpus` or `resources.gpu_model`",
    "time|wall": "`resources.runtime`",
    "mem": "`resources.mem`",
    "cpu|processors": "`resources.threads`",
    "constraint|feature": "`resources.constraint`",
    "config": "`resources`, to what a node of the partition has",
    "node": "`resources.nodes`",
    "account": "`resources.account`",
    "qos": "`resources.qos`",
    "partition": "`resources.partition`",
}
# In plain words, the reasons that pass, by how they begin.
WAITS = {
    "Priority": "others are ahead in the queue",
    "Resources": "no node is free",
    "BeginTime": "Slurm holds a requeued job for a while",
    "JobHeldUser": "it is held; `scontrol release` lets it go",
    "JobHeldAdmin": "an administrator holds it",
    "Partition(Down|Inactive)": "its partition is down",
    "ReqNodeNotAvail|Nodes required": "the nodes are down, drained or reserved",
    "Invalid(Account|QOS)": "Slurm does not know its account or QOS, at least for now",
    "(QOS|Assoc)(Max|Grp)": "you or your group are at a limit",
}


def refusal(answer: str, was_accepted: bool = False) -> tuple[str, bool]:
    """Return sbatch's error in plain words, and whether it is final.

    No error is final if the same request `was_accepted`: its account or partition may come back.
    """
    lines = (re.sub(r"^sbatch: (error: )?", "", line).strip() for line in answer.splitlines())
    said = "; ".join(line.removeprefix("Batch job submission failed: ") for line in lines if line)
    if not was_accepted and (final := FINAL.search(said)):
        return f"sbatch refuses it: {said.rstrip('.')}. {_advice(said[: final.end() + 20])}", True
    return f"sbatch takes no job for now: {said.rstrip('.')}.", False


def waiting(reason: str, partitions: str, could_start: bool = False) -> tuple[str, bool]:
    """Return why a job waits, and whether for ever. `could_start`: its request once fitted."""
    if could_start and OF_A_PARTITION.fullmatch(reason):
        advice = f"If that is to last, press Ctrl-C. {_advice(reason)}"
        return f"{partitions!r} has changed, and no longer fits it ({reason}). {advice}", False
    if LASTING.fullmatch(reason) and "," not in partitions:  # of several, another may still fit
        return f"it can never start in {partitions!r} ({reason}). {_advice(reason)}", True
    if reason in ("None", ""):
        return "", False
    words = next((words for start, words in WAITS.items() if re.match(start, reason)), None)
    return f"{words} ({reason})." if words else f"Slurm says {reason}.", False


def _advice(words: str) -> str:
    words = re.sub(r"^(QOS|Assoc)M", "", words)  # so that only what is limited selects the key
    key = next((key for sign, key in KEYS.items() if re.search(sign, words, re.I)), "`resources`")
    if key == "`slurm_extra`":
        return f"Change the profile's {key}."
    return f"Change {key}, in the study or as the profile's default."
