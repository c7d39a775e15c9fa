"""Deep Q-learning with replay and a target network, in a corridor with a reward at its end."""

import copy
import random
from collections import deque, namedtuple

import numpy as np
import torch
import torch.nn as nn
import torch.optim as optim

random.seed(0)
torch.manual_seed(0)
CELLS, GAMMA, TAU, BATCH = 4, 0.8, 0.2, 16
Transition = namedtuple("Transition", ("state", "action", "next_state", "reward"))

policy_net = nn.Sequential(nn.Linear(CELLS, 16), nn.ReLU(), nn.Linear(16, 2))
target_net = copy.deepcopy(policy_net).requires_grad_(False)
optimizer = optim.AdamW(policy_net.parameters(), lr=0.01, amsgrad=True)
memory = deque(maxlen=200)


def observe(cell):
    return torch.tensor(np.eye(CELLS)[cell], dtype=torch.float32).unsqueeze(0)


def select_action(state):
    if random.random() < 0.7:
        return torch.tensor([[random.randrange(2)]], dtype=torch.long)
    with torch.no_grad():
        return policy_net(state).max(1).indices.view(1, 1)


def optimize():
    batch = Transition(*zip(*random.choices(memory, k=BATCH), strict=True))
    non_final = torch.tensor(tuple(s is not None for s in batch.next_state), dtype=torch.bool)
    next_states = torch.cat([s for s in batch.next_state if s is not None])
    values = policy_net(torch.cat(batch.state)).gather(1, torch.cat(batch.action))
    next_values = torch.zeros(BATCH)
    with torch.no_grad():
        next_values[non_final] = target_net(next_states).max(1)[0]
    expected = next_values * GAMMA + torch.cat(batch.reward)
    loss = nn.SmoothL1Loss()(values, expected.unsqueeze(1))
    optimizer.zero_grad()
    loss.backward()
    for param in policy_net.parameters():
        param.grad.data.clamp_(-1, 1)
    optimizer.step()
    for target, source in zip(target_net.parameters(), policy_net.parameters(), strict=True):
        target.data.copy_(TAU * source.data + (1.0 - TAU) * target.data)


cell = 0
for step in range(300):
    state = observe(cell)
    action = select_action(state)
    cell = max(cell + 2 * action.item() - 1, 0)
    done = cell == CELLS
    reward = torch.FloatTensor([done])
    memory.append(Transition(state, action, None if done else observe(cell), reward))
    cell %= CELLS
    if step >= 100:
        optimize()

q = policy_net(torch.from_numpy(np.eye(CELLS)).float()).detach().cpu().numpy()
assert (q.argmax(axis=1) == 1).all()
np.testing.assert_allclose(q[:, 1], GAMMA ** np.arange(CELLS)[::-1], atol=0.1)
