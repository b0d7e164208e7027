# SBX through RL Zoo, in a clone of github.com/araffin/sbx. It has no script of its own: save the
# first one under "Using SBX with the RL Zoo" in its README as train.py. Install it with:
#   python -m venv .venv && .venv/bin/pip install -e . rl-zoo3 "gymnasium[mujoco]"
name: sbx
envs: [Pendulum-v1, Hopper-v4]
seeds: 3
steps: 5e4
models: [sac, tqc] # with the Zoo's tuned settings for each env

trainer: sbx
trainers:
  sbx:
    python: "{root}/.venv/bin/python"
    command: >-
      python {root}/train.py --algo {algo} --env {env} --seed {seed} -n {steps} -f {work_dir}
      --eval-freq 5000 --eval-episodes 10 {params}
    params_flag: --hyperparams
    param_style: "{key}:{value}"
    value_style: python
    metrics: {format: evaluations} # keep `steps` a multiple of --eval-freq
    files: ["*/*/*.zip", "*/*/*/*"] # the models, settings and normaliser
