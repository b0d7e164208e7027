# RL Baselines3 Zoo, in a clone of github.com/DLR-RM/rl-baselines3-zoo. Install it with:
#   python -m venv .venv && .venv/bin/pip install -e .
name: rl-zoo
envs: [CartPole-v1, Acrobot-v1]
seeds: 3
steps: 1e5
models:
  ppo: {} # the Zoo's tuned settings for each env, from hyperparams/ppo.yml
  ppo-small:
    algo: ppo
    params: {policy_kwargs: {net_arch: [32]}}

trainer: rl-zoo
trainers:
  rl-zoo:
    python: "{root}/.venv/bin/python"
    command: >-
      python -m rl_zoo3.train --algo {algo} --env {env} --seed {seed} -n {steps} -f {work_dir}
      --eval-freq 5000 --eval-episodes 10 {params}
    params_flag: --hyperparams
    param_style: "{key}:{value}"
    value_style: python
    metrics: {format: evaluations} # keep `steps` a multiple of --eval-freq
    files: ["*/*/*.zip", "*/*/*/*"] # the models, settings and normaliser
