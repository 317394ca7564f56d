"""A few steps of training, whose outcome does not depend on how the batch is shared out."""

import torch
from torch import nn


def train(wrap, inputs):
    torch.manual_seed(0)
    model = wrap(nn.Sequential(nn.Linear(60, 600), nn.Tanh(), nn.Linear(600, 60)).to(inputs.device))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    for _ in range(4):
        optimizer.zero_grad()
        model(inputs).square().mean().backward()
        optimizer.step()
    with torch.no_grad():
        return model(torch.eye(60, device=inputs.device))
