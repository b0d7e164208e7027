"""What the tests of Slurm share: the profile, and scripts in place of Slurm's commands."""

PROFILE = ("--profile", "profiles/slurm", "--retries", "0")


def edit_profile(study, old, new):
    profile = study.root / "profiles/slurm/config.yaml"
    assert old in profile.read_text()
    profile.write_text(profile.read_text().replace(old, new))


def shadow(study, program, script):
    """Return a PATH on which the script replaces the program."""
    (folder := study.scratch / "bin").mkdir()
    (folder / program).write_text(script)
    (folder / program).chmod(0o755)
    return f"{folder}:{study.environ['PATH']}"


def counting_squeue(study, slurm):
    """Return a PATH on which squeue notes the time of each call in bin/squeue.calls."""
    script = f'#!/bin/sh\ndate +%s.%N >> "$0.calls"\nexec {slurm.state}/bin/squeue "$@"\n'
    return shadow(study, "squeue", script)


def before_the_rules(study, code):
    snakefile = study.root / "Snakefile"
    snakefile.write_text(f"{code}\n{snakefile.read_text()}")
