# skrl's Gymnasium examples, in a clone of github.com/Toni-SM/skrl. Each script fixes its env, budget
# and settings, so leave `steps` as it is, or point `command` at your own. Install it with:
#   python -m venv .venv && .venv/bin/pip install -e ".[torch]"
name: skrl
envs: [pendulum, pendulumnovel] # the second hides the velocity
seeds: 3
steps: 15000 # what these scripts train for; they take no budget
models: [ddpg, td3]

trainer: skrl
trainers:
  skrl:
    python: "{root}/.venv/bin/python"
    command: >-
      python {root}/examples/gymnasium/torch_gymnasium_{env}_{algo}.py --headless --seed {seed}
    metrics: # skrl counts vector steps: with --num_envs N, add `scale: N`
      format: tensorboard
      path: runs
      return: Reward / Total reward (mean)
    files: "runs/**/best_agent.pt"
