# Tianshou's scripts for continuous control, in a clone of github.com/thu-ml/tianshou. Install it with:
#   python -m venv .venv && .venv/bin/pip install -e ".[argparse]" "gymnasium[mujoco]"
name: tianshou
envs: [InvertedPendulum-v5, Hopper-v5]
seeds: 3
steps: 5e4
models: # each is a script in examples/mujoco/
  ppo: {params: {collection_step_num_env_steps: 1000}} # divides an epoch, so that none runs over
  sac: {params: {start_timesteps: 1000}}
params: {epoch_num_steps: 5000, num_training_envs: 1, num_test_envs: 4} # each env is a process

trainer: tianshou
trainers:
  tianshou:
    python: "{root}/.venv/bin/python"
    command: >-
      python {root}/examples/mujoco/mujoco_{algo}.py --task {env} --seed {seed} --epoch {iterations}
      {params}
    steps_per_iteration: "{params.epoch_num_steps}"
    param_style: "--{key}={value}"
    metrics: {format: tensorboard, path: log, return: test/returns_stat/mean, kind: eval}
    files: "log/**/policy.pth" # the best policy, not the last
