# Stoix, in a clone of github.com/EdanToledo/Stoix. Install it with:
#   uv sync
name: stoix
envs: [gymnax/cartpole, gymnax/acrobot]
seeds: 3
steps: 5e5
models: # an algo is a script in stoix/systems/
  ppo: {algo: ppo/anakin/ff_ppo}
  pqn: {algo: q_learning/ff_pqn}
params: # it rounds `steps` down to a multiple of the product of these three
  arch: {total_num_envs: 16, num_evaluation: 5}
  system: {rollout_length: 125}

trainer: stoix
trainers:
  stoix:
    python: "{root}/.venv/bin/python"
    command: >-
      python {root}/stoix/systems/{algo}.py env={env} arch.seed={seed} arch.total_timesteps={steps}
      hydra.searchpath=[{root}/stoix/configs] logger.loggers.tensorboard.enabled=true
      logger.checkpointing.save_model=true {params}
    param_style: "{key}={value}"
    metrics:
      format: tensorboard
      return: evaluator/episode_return/mean
      step: misc/timestep # the evaluations' own steps count evaluations
      kind: eval
    files: checkpoints # the best evaluation's
