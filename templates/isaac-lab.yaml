# Isaac Lab with rsl_rl, in a clone of github.com/isaac-sim/IsaacLab at v2.3.2. It needs an NVIDIA GPU.
# Install Isaac Sim into .venv as its guide says, and start it once to accept its licence. Then:
#   (source .venv/bin/activate && ./isaaclab.sh --install rsl_rl)
name: isaac-lab
envs: [Isaac-Cartpole-v0, Isaac-Ant-v0]
seeds: 3
steps: 2e7 # 204 iterations; for a quick try, use steps=1e6
models:
  ppo: {}
  ppo-fixed-rate: {params: {agent.algorithm.schedule: fixed}}
params: {env.scene.num_envs: 4096, agent.num_steps_per_env: 24}
resources: {gpus: 1, threads: 4, mem: 16GB}

trainer: isaac-lab
trainers:
  isaac-lab:
    python: "{root}/.venv/bin/python"
    command: >-
      python {root}/scripts/reinforcement_learning/rsl_rl/train.py --headless --task {env}
      --seed {seed} --max_iterations {iterations} --logger tensorboard {params}
    param_style: "{key}={value}"
    hydra: true
    steps_per_iteration: &batch "{params.env.scene.num_envs} * {params.agent.num_steps_per_env}"
    resume: continue
    checkpoint: "logs/rsl_rl/*/*/model_*.pt"
    resume_args: --resume # it finds the newest checkpoint itself
    metrics: {format: tensorboard, path: logs, return: Train/mean_reward, scale: *batch}
    files: ["logs/rsl_rl/*/*/model_*.pt", "logs/rsl_rl/*/*/params"]
