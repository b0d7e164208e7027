# yaml-language-server: $schema=../study.schema.json
# Tunes PPO on two envs, compares the winner with Stable-Baselines3's defaults on fresh seeds, and
# builds the winner's model repositories:  snakemake publish_all --configfile examples/tuning.yaml
name: tuning
envs: [CartPole-v1, Acrobot-v1]
seeds: {min: 4, max: 10} # as many as it takes to tell the two apart
steps: 16000
normalize: {CartPole-v1: [23.7, 500], Acrobot-v1: [-497.1, -100]}
params: {eval_every: 1600, eval_episodes: 5, eval_deterministic: false}

models:
  defaults: {algo: ppo}
  ppo:
    tags: tuned
    params: {n_envs: 8}
    tune:
      space:
        learning_rate: [lin_3e-4, lin_1e-3, lin_3e-3] # each falls to 0
        n_steps: [16, 32, 64, 128]
        n_epochs: {int: [4, 20]}
        gae_lambda: {uniform: [0.8, 1.0]}
        normalize: [false, true]
      budget: 8

report: {reference: defaults}
publish: {tags: tuned}
