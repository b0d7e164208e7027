"""PPO on a gymnax env, for all seeds at once: rejax is compiled once, and vmapped over them."""

import argparse
import json
import math
from pathlib import Path

import gymnax
import jax
import numpy as np
import optax
from rejax import PPO
from rejax.evaluate import evaluate

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seeds", type=int, nargs="+", required=True)
parser.add_argument("--out", type=Path, nargs="+", required=True, help="a folder for each seed")
parser.add_argument("--env", required=True)
parser.add_argument("--steps", type=int, required=True)
parser.add_argument("--learning_rate", type=float, default=4e-3, help="it falls to 0")
parser.add_argument("--gamma", type=float, default=0.997)
parser.add_argument("--gae_lambda", type=float, default=0.97)
parser.add_argument("--time_limit", type=int, help="of an episode in training")
parser.add_argument("--evaluations", type=int, default=5)
parser.add_argument("--eval_episodes", type=int, default=10)
args = parser.parse_args()
folders = dict(zip(args.seeds, args.out, strict=True))

ENVS, STEPS_PER_ENV, EPOCHS, MINIBATCHES = 10, 50, 4, 4
updates = args.steps / (ENVS * STEPS_PER_ENV) * EPOCHS * MINIBATCHES
env, rules = gymnax.make(args.env)
ppo = PPO.create(
    env=env,
    env_params=rules.replace(max_steps_in_episode=args.time_limit or rules.max_steps_in_episode),
    total_timesteps=args.steps,
    eval_freq=math.ceil(args.steps / args.evaluations),
    skip_initial_evaluation=True,
    agent_kwargs={"activation": "tanh"},
    num_envs=ENVS,
    num_steps=STEPS_PER_ENV,
    num_epochs=EPOCHS,
    num_minibatches=MINIBATCHES,
    learning_rate=optax.linear_schedule(args.learning_rate, 0, updates),
    gamma=args.gamma,
    gae_lambda=args.gae_lambda,
    max_grad_norm=0.5,
    normalize_observations=True,
    normalize_rewards=True,
)


def log(seed, step, value):
    row = json.dumps({"step": int(step), "return": float(value)})
    print(f"seed {seed}: {row}")
    with (folders[int(seed)] / "metrics.jsonl").open("a") as file:
        print(row, file=file)


def train(seed):
    """One run. All its randomness comes from its seed, and none from its place among the others."""

    def evaluate_and_log(ppo, state, key):
        def act(observation, _):
            batch = ppo.normalize_obs(state.obs_rms_state, observation)[None]
            return ppo.actor.apply(state.actor_ts.params, batch, method="_action_dist").mode()[0]

        _, returns = evaluate(act, key, env, rules, args.eval_episodes)
        jax.debug.callback(log, seed, state.global_step, returns.mean(), ordered=True)

    ppo.replace(eval_callback=evaluate_and_log).train(jax.random.key(seed))


jax.jit(jax.vmap(train))(np.array(args.seeds))
jax.effects_barrier()
