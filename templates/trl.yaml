# TRL's GRPO, in a clone of github.com/huggingface/trl. It takes a GPU, and downloads the model and the
# dataset into Hugging Face's cache. For a quick try, use steps=10. Install it with:
#   python -m venv .venv && .venv/bin/pip install -e . math-verify tensorboard requests
name: trl
envs: [trl-lib/DeepMath-103K] # datasets with the columns `prompt` and `solution`
seeds: 3
steps: 200 # of the optimiser
models:
  dapo: {params: {loss_type: dapo}}
  dr-grpo: {params: {loss_type: dr_grpo, scale_rewards: none}}
params:
  model_name_or_path: Qwen/Qwen2.5-0.5B-Instruct
  reward_funcs: [accuracy_reward]
  logging_steps: 1
resources: {gpus: 1, mem: 16GB}

trainer: trl
trainers:
  trl:
    python: "{root}/.venv/bin/python"
    command: >-
      python -m trl.scripts.grpo --dataset_name {env} --seed {seed} --max_steps {steps}
      --output_dir model --save_strategy no --report_to tensorboard {params}
    environ: {HF_HUB_DISABLE_TELEMETRY: "1"}
    metrics: {format: tensorboard, return: train/reward}
    files: ["model/*.json", "model/*.jinja", "model/*.safetensors"]
