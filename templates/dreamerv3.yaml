# DreamerV3, in a clone of github.com/danijar/dreamerv3. It takes a GPU; without one, try a toy size
# with `--config use=cpu`. Install it with:
#   python -m venv .venv && .venv/bin/pip install -r requirements.txt dm_control
name: dreamerv3
envs: [dmc_cartpole_balance, dmc_reacher_easy]
seeds: 3
steps: 1e5
models: # it takes a boolean only as "True" or "False", in quotes
  dreamer: {}
  short-horizon: {params: {agent.imag_length: 5}}
params: {configs: [dmc_proprio], run.envs: 1} # with more envs, episodes end too seldom for short runs
resources: {gpus: 1}
presets:
  cpu: {resources: {gpus: 0}, params: {configs: [dmc_proprio, debug]}}

trainer: dreamerv3
trainers:
  dreamerv3:
    python: "{root}/.venv/bin/python"
    command: >-
      python {root}/dreamerv3/main.py --logdir {work_dir} --task {env} --seed {seed}
      --run.steps {steps} --run.save_every {checkpoint_every} --run.log_every 10 {params}
    environ: {MUJOCO_GL: egl} # it renders each step, also without a display
    resume: continue # it finds its own checkpoint
    metrics: {return: episode/score} # on Atari, which counts frames, add `scale: 0.25`
    files: [config.yaml, "ckpt/*/agent.pkl"]
