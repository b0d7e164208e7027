"""The fast path: Stable-Baselines3's algorithms for small networks, computed in NumPy.

With such networks, torch spends more time on its calls than on arithmetic. The model stays
Stable-Baselines3's, with its envs, schedules and replay buffer. A learner replaces how it acts
and updates, with gradients written out by hand, and draws the random numbers that it would draw.

choice.py         which models are covered, and why others are not
learner.py        what the training loop asks of either path
on_policy.py      PPO and A2C, with rollouts.py and distributions.py
off_policy.py     DQN, TD3 and SAC
networks.py       the forward and backward pass, on the arrays of weights.py
optimizers.py     Adam and RMSprop

A batch has one column for each sample, since NumPy is slow on rows as short as an action.
"""
