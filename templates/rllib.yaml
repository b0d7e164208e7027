# RLlib with Ray Tune, in any folder. Its examples take no seed, so this runs a train.py of your own:
# rlgrid's docs/templates.md has one. Install it with:
#   python -m venv .venv && .venv/bin/pip install "ray[rllib]" torch pillow
name: rllib
envs: [CartPole-v1, Acrobot-v1]
seeds: 3
steps: 1e5
models: # params are keys of the algorithm's config
  ppo: {algo: PPO}
  ppo-fast: {algo: PPO, params: {lr: 3e-4, num_epochs: 6}}
params: {num_env_runners: 0, train_batch_size_per_learner: 2000}

trainer: rllib
trainers:
  rllib:
    python: "{root}/.venv/bin/python"
    command: >-
      python {root}/train.py --algo {algo} --env {env} --seed {seed} --steps {steps} --config={params}
    environ: {RAY_USAGE_STATS_ENABLED: "0"}
    resume: continue # Tune finds its own checkpoint
    metrics:
      path: "tune/*/result.json"
      step: num_env_steps_sampled_lifetime
      return: env_runners.episode_return_mean
    files: "tune/*/checkpoint_*"
