"""The built-in entries of `trainers`. A study's own entry of the same name is merged on top."""

# The command is hashed, so a change to it would retrain every stored run.
BUILT_IN_TRAINERS = {
    "sb3": {
        "command": ["python", "-m", "rlgrid.trainers.sb3", "{run_json}"],
        "metrics": {"kind": "eval", "resumed_count": "as_logged"},
        "resume": "continue",
        "files": ["model.zip", "vecnormalize.pkl"],
        "evaluate": "python -m rlgrid.trainers.sb3.play evaluate "
        "{run_json} {model_dir} {first_seed} {episodes} {output}",
        "video": "python -m rlgrid.trainers.sb3.play video "
        "{run_json} {model_dir} {first_seed} {episodes} {output}",
    }
}
