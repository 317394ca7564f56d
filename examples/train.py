"""Trains a small transformer with DistributedDataParallel, to continue runs of tokens.

Only two lines are Railguard's: the import, and the backend's name.

    faultctl lab run -- python examples/train.py
    torchrun --nproc-per-node 2 examples/train.py
"""

import argparse
import json
import time

import torch
import torch.distributed as dist
from torch import nn

import railguard.collective  # noqa: F401  (it adds the backend)

TOKENS, LENGTH, WIDTH, BATCH = 64, 16, 160, 4


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(TOKENS, WIDTH)
        self.places = nn.Parameter(torch.randn(LENGTH, WIDTH) / 10)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, 0.0, batch_first=True) for _ in range(2)
        )
        self.head = nn.Linear(WIDTH, TOKENS)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        hidden = self.tokens(tokens) + self.places
        mask = nn.Transformer.generate_square_subsequent_mask(LENGTH)
        for layer in self.layers:
            hidden = layer(hidden, mask, is_causal=True)
        logits: torch.Tensor = self.head(hidden)
        return logits


def batch(generator: torch.Generator) -> tuple[torch.Tensor, torch.Tensor]:
    """Each run counts up from somewhere, in steps of 1 or 2."""
    first = torch.randint(TOKENS, (BATCH, 1), generator=generator)
    stride = torch.randint(1, 3, (BATCH, 1), generator=generator)
    runs = (first + stride * torch.arange(LENGTH + 1)) % TOKENS
    return runs[:, :-1], runs[:, 1:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--backend", default="railguard")
    arguments = parser.parse_args()

    dist.init_process_group(arguments.backend)
    torch.manual_seed(0)
    model = nn.parallel.DistributedDataParallel(Model())
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3, fused=True)
    generator = torch.Generator().manual_seed(dist.get_rank())
    for step in range(arguments.steps):
        began = time.perf_counter()
        tokens, targets = batch(generator)
        loss = nn.functional.cross_entropy(model(tokens).flatten(0, 1), targets.flatten())
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        if dist.get_rank() == 0:
            seconds = time.perf_counter() - began
            print(json.dumps({"step": step, "loss": loss.item(), "seconds": seconds}), flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
