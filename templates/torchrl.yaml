# TorchRL's sota-implementations, in a clone of github.com/pytorch/rl at the tag v0.13.3: the scripts
# must match the library. Install it with:
#   python -m venv .venv && .venv/bin/pip install torchrl==0.13.3 hydra-core tqdm "gymnasium[mujoco]"
name: torchrl
envs: [Pendulum-v1, InvertedPendulum-v5]
seeds: 3
steps: 3e4
models: [ddpg, td3] # folders of sota-implementations/. Its sac fails with the CSV logger
params:
  collector: {init_random_frames: 5000, env_per_collector: 1}
  logger: {eval_iter: 5000} # keep `steps` a multiple of it

trainer: torchrl
trainers:
  torchrl:
    python: "{root}/.venv/bin/python"
    command: >-
      python {root}/sota-implementations/{algo}/{algo}.py env.name={env} env.seed={seed}
      collector.total_frames={steps} logger.backend=csv {params}
    param_style: "{key}={value}"
    metrics: # these scripts save no model, so there are no `files`
      format: csv
      path: "**/scalars/eval/reward.csv"
      columns: [step, return]
      kind: eval
