# SimbaV2, a Hydra trainer that logs only to W&B, on 57 online and 9 offline tasks. It needs your
# own checkout in SimbaV2/, with its packages in SimbaV2/.venv. For four runs on each GPU:
#   snakemake --profile profiles/local-gpu --resources runs_per_gpu=4 --configfile THIS_FILE
envs: [mujoco, dmc_em, dmc_hard, myosuite, hb_locomotion, d4rl_mujoco]
seeds: [0, 1000, 2000, 3000, 4000]
resources: {gpus: 1, threads: 2, mem: 16GB, runtime: 1d} # no `steps`: its configs set the budgets
models:
  simbaV2: {}
  wide-actor: {params: {agent: {actor_hidden_dim: 256}}}
tracking: {wandb: {project: simbav2}}

trainer: online
trainers:
  online: &online
    python: "{root}/SimbaV2/.venv/bin/python"
    # SimbaV2 puts its own folder before `save_path`, so that is the way from there to work/models.
    command: >-
      python {root}/SimbaV2/run_online.py {params}
      --overrides env.env_name={env} --overrides seed={seed} --overrides exp_name={run_id}
      --overrides project_name=simbav2 --overrides entity_name=null
      --overrides "++save_path=${eval:'os.path.relpath(\"models\", sys.path[0])'}"
    param_style: --overrides {key}={value}
    environ: {MUJOCO_GL: egl, XLA_PYTHON_CLIENT_PREALLOCATE: "false"} # JAX must share the GPU
    metrics: {format: wandb, return: avg_return, kind: eval}
  online-success:
    <<: *online
    metrics: {format: wandb, return: avg_success, kind: eval}
  offline:
    <<: *online
    command: >-
      python {root}/SimbaV2/run_offline.py {params}
      --overrides env.env_name={env} --overrides seed={seed} --overrides exp_name={run_id}
      --overrides project_name=simbav2 --overrides entity_name=null
    metrics: {format: wandb, return: avg_normalized_return, kind: eval}

# These settings go on top of the built-in suites.
suites:
  mujoco: {params: {env: mujoco}}
  myosuite: {params: {env: myosuite}, trainer: online-success}
  hb_locomotion: {params: {env: hb_locomotion}}
  d4rl_mujoco: {params: {env: d4rl}, trainer: offline}
  # The built-in suites have Gymnasium's ids for dm_control, whereas SimbaV2 takes these names.
  dmc_em:
    params: {env: dmc}
    envs: [
      acrobot-swingup, ball_in_cup-catch, cartpole-balance, cartpole-balance_sparse,
      cartpole-swingup, cartpole-swingup_sparse, cheetah-run, finger-spin, finger-turn_easy,
      finger-turn_hard, fish-swim, hopper-hop, hopper-stand, pendulum-swingup, quadruped-walk,
      quadruped-run, reacher-easy, reacher-hard, walker-stand, walker-walk, walker-run]
    normalize: {
      acrobot-swingup: &dmc [0, 1000], ball_in_cup-catch: *dmc, cartpole-balance: *dmc,
      cartpole-balance_sparse: *dmc, cartpole-swingup: *dmc, cartpole-swingup_sparse: *dmc,
      cheetah-run: *dmc, finger-spin: *dmc, finger-turn_easy: *dmc, finger-turn_hard: *dmc,
      fish-swim: *dmc, hopper-hop: *dmc, hopper-stand: *dmc, pendulum-swingup: *dmc,
      quadruped-walk: *dmc, quadruped-run: *dmc, reacher-easy: *dmc, reacher-hard: *dmc,
      walker-stand: *dmc, walker-walk: *dmc, walker-run: *dmc}
  dmc_hard:
    params: {env: dmc}
    envs: [
      humanoid-stand, humanoid-walk, humanoid-run, dog-stand, dog-walk, dog-run, dog-trot]
    normalize: {
      humanoid-stand: *dmc, humanoid-walk: *dmc, humanoid-run: *dmc, dog-stand: *dmc,
      dog-walk: *dmc, dog-run: *dmc, dog-trot: *dmc}
