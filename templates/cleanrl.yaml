# CleanRL's single-file scripts, in a clone of github.com/vwxyzjn/cleanrl. Install it with:
#   uv sync
name: cleanrl
envs: [CartPole-v1, Acrobot-v1]
seeds: 3
steps: 1e5
models: # a model's algo, by default its name, is a script in cleanrl/; its params are that script's flags
  ppo: {}
  dqn: {params: {learning-starts: 1000, save-model: true}}

trainer: cleanrl
trainers:
  cleanrl:
    python: "{root}/.venv/bin/python"
    command: >-
      python {root}/cleanrl/{algo}.py --env-id {env} --seed {seed} --total-timesteps {steps} {params}
    bool_style: negatable # --anneal-lr or --no-anneal-lr
    metrics: {format: tensorboard, path: "runs/*", return: charts/episodic_return}
    files: "runs/*/*.cleanrl_model" # only scripts with --save-model write one, and ppo.py has none
