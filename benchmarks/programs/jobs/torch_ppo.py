"""Policy gradients with clipping: a rollout in a simulator of particles, then four passes on it."""

import numpy as np
import torch
from length import TIMES
from torch import nn

policy = nn.Sequential(
    nn.Linear(32, 128), nn.Tanh(), nn.Linear(128, 128), nn.Tanh(), nn.Linear(128, 4)
)
optimizer = torch.optim.Adam(policy.parameters(), 3e-4)
particles = np.random.default_rng(0).random((8, 64, 32), "float32")
for _ in range(140 * TIMES):
    seen = []
    for _ in range(256):
        state = torch.from_numpy(particles.mean(1))
        with torch.no_grad():
            choices = torch.distributions.Categorical(logits=policy(state))
        action = choices.sample()
        for _ in range(20):
            particles = np.sin(particles + action.numpy()[:, None, None].astype("float32"))
        seen.append((state, action, choices.log_prob(action), state[:, 0]))
    states, actions, before, rewards = map(torch.cat, zip(*seen, strict=True))
    for _ in range(4):
        for rows in torch.randperm(len(states)).split(64):
            now = torch.distributions.Categorical(logits=policy(states[rows])).log_prob(
                actions[rows]
            )
            optimizer.zero_grad()
            (-(now - before[rows]).exp().clamp(0.8, 1.2) * rewards[rows]).mean().backward()
            optimizer.step()
