# TD-MPC2, in a clone of github.com/nicklashansen/tdmpc2. It needs an NVIDIA GPU. Install it with:
#   conda env create -p .venv -f docker/environment.yaml
name: tdmpc2
envs: [cartpole-balance, cheetah-run]
seeds: 3
steps: 1e5 # of the agent; on DMControl each is two of the simulator's
models:
  tdmpc2: {}
  no-planning: {params: {mpc: false}}
params: {model_size: 5, eval_freq: 5000} # keep `steps` a multiple of eval_freq
resources: {gpus: 1}

trainer: tdmpc2
trainers:
  tdmpc2:
    python: "{root}/.venv/bin/python"
    command: >-
      python {root}/tdmpc2/train.py task={env} seed={seed} steps={steps} enable_wandb=false
      save_video=false {params}
    param_style: "{key}={value}"
    metrics: {format: csv, path: "logs/**/eval.csv", return: episode_reward, kind: eval}
    files: "logs/**/models/final.pt"
