# pydreamer, which starts its own generators and logs to MLflow. It needs your own checkout in
# pydreamer/, with its packages in pydreamer/.venv. It takes no seed, so seeds are repeats.
envs: [Atari-Pong, Atari-Breakout]
seeds: 3
steps: 1e7 # frames, as it counts them
resources: {gpus: 1, threads: 8, mem: 32GB, runtime: 2d}
params: {configs: [defaults, atari]}
models:
  dreamer: {}
  no-amp: {params: {amp: false}}

trainer: pydreamer
trainers:
  pydreamer:
    python: "{root}/pydreamer/.venv/bin/python"
    command: python launch.py {params} --env_id {env} --n_env_steps {steps}
    cwd: "{root}/pydreamer" # it reads ./config
    environ:
      # Its episodes and checkpoints are MLflow artifacts, so this puts them into work/ too.
      MLFLOW_TRACKING_URI: "{work_dir}/mlruns"
      MLFLOW_RESUME_ID: "{run_id}"
    resume: continue
    metrics: {format: mlflow, return: agent/return, step: train/data_env_steps}
