# RL Baselines3 Zoo as it comes: pip install rl-zoo3
# For Pong, add `--config use=atari`, after pip install ale-py opencv-python.
envs: [CartPole-v1, Acrobot-v1, PongNoFrameskip-v4]
seeds: 3
steps: 1e5
models:
  ppo: {} # the Zoo's tuned settings for each env
  ppo-small:
    algo: ppo
    params: {policy_kwargs: {net_arch: [32]}}
overrides:
  - {when: {env: "*NoFrameskip-*"}, trainer: zoo-atari, steps: 1e7}
presets:
  classic: {envs: [CartPole-v1, Acrobot-v1]}
  atari: {envs: "*NoFrameskip-*"}
use: classic

trainer: zoo
trainers:
  zoo: &zoo
    command: >-
      python -m rl_zoo3.train --algo {algo} --env {env} --seed {seed} -n {steps} -f {work_dir}
      --eval-freq 5000 {params}
    params_flag: --hyperparams
    param_style: "{key}:{value}"
    value_style: python
    metrics: {format: monitor} # training episodes; `evaluations` scores the last evaluation
    files: ["*/*/*.zip", "*/*/*/*"] # to publish: the models, settings and normaliser
  zoo-atari:
    <<: *zoo
    metrics: {format: monitor, scale: 0.25} # on Atari, monitor files count frames, four to a step
