# MuJoCo Playground with Brax's PPO, in a clone of github.com/google-deepmind/mujoco_playground. It
# takes a GPU; without one, leave out [cuda] and add `--config use=cpu`. Install it with:
#   python -m venv .venv && .venv/bin/pip install -e ".[cuda]" "jax<0.10"
name: playground
envs: [CartpoleBalance, ReacherEasy]
seeds: 3
steps: 1e7
models:
  ppo: {}
  ppo-greedy: {params: {entropy_cost: 0}}
# Brax rounds `steps` up to a multiple of batch_size * num_minibatches * unroll_length * (num_evals - 1),
# times 10 on these envs. With its own settings, that is 88 million.
params: {num_envs: 1000, batch_size: 250, num_minibatches: 4, unroll_length: 20, num_evals: 11}
resources: {gpus: 1}
presets:
  cpu:
    resources: {gpus: 0}
    steps: 1e5
    params: {num_envs: 20, batch_size: 5, unroll_length: 10, num_evals: 6, num_eval_envs: 8}

trainer: playground
trainers:
  playground:
    python: "{root}/.venv/bin/python"
    command: >-
      python {root}/learning/train_jax_ppo.py --env_name {env} --seed {seed} --num_timesteps {steps}
      --use_tb --num_videos 0 {params}
    param_style: "--{key}={value}"
    metrics: {format: tensorboard, path: "logs/*", return: eval/episode_reward, kind: eval}
    files: "logs/*/checkpoints"
