# Twenty seeds of PPO in one JAX process. It needs `pip install rejax`.
name: many-seeds
envs: [CartPole-v1] # a gymnax id
models: [ppo]
seeds: 20
steps: 1e5
resources: {threads: 2, mem: 2GB, runtime: 15min}

params:
  evaluations: 5
  eval_episodes: 10
  # rejax takes the end of an episode's time for a fall, so in training that should be rare.
  # Evaluations keep CartPole's 500 steps.
  time_limit: 2000

trainer: rejax
trainers:
  rejax:
    command: >-
      python {root}/examples/many_seeds/ppo.py --env {env} --steps {steps}
      --seeds {seeds} --out {work_dirs} {params}
    metrics: {kind: eval}
