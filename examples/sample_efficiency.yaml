# yaml-language-server: $schema=../study.schema.json
# Which PPO learns soonest, and what it owes to one of its settings:
#   snakemake --configfile examples/sample_efficiency.yaml
name: sample-efficiency
envs: [CartPole-v1]
seeds: 5
steps: 2e4
normalize: {CartPole-v1: [23.7, 500]}
params: {eval_every: 1000, eval_episodes: 5}

models:
  ppo:
    params: {n_envs: 8, n_steps: 32, batch_size: 256, n_epochs: 20, learning_rate: 1e-3}
  one-epoch: {like: ppo, params: {n_epochs: 1}}
  rollouts: # 256 steps in each, as for ppo
    like: ppo
    sweep: [{n_envs: 2, n_steps: 128}, {n_envs: 32, n_steps: 8}]

scores:
  auc: area
  peak: best
  early: {at: 5000}
  solved: {steps_to: 475}

report: {rank_by: auc, reference: ppo}
