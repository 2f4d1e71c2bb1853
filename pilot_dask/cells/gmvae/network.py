"""The GM-VAE's loss and training steps, in torch."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from pilot_dask.cells.gmvae.layers import split_layers
from pilot_dask.cells.gmvae.model import TrainingData
from pilot_dask.errors import InputError
from pilot_dask.options import GmvaeOptions

RECONSTRUCTION_WEIGHT = 2.0
GUIDED_STEPS, GUIDED_RATE = 120, 5
FEWEST_STEPS = 16


def loss_of(
    weights: torch.Tensor, x: torch.Tensor, k: int, temperature: float, noise: torch.Generator, guide: Any = None
) -> torch.Tensor:
    """The mean of 2 |x - x'|^2 + [log q(z|x,y) - log p(z|y)] + [sum q log q + log K].

    With a `guide`, y is that label, and the last term is the classifier's cross-entropy with it.
    """
    layers = split_layers(weights, x.shape[1], k)

    def affine(name: str, values: torch.Tensor) -> torch.Tensor:
        return torch.addmm(layers[name][1], values, layers[name][0])

    def network(name: str, values: torch.Tensor) -> torch.Tensor:
        return affine(f"{name} 3", affine(f"{name} 2", affine(f"{name} 1", values).relu()).relu())

    def gaussian(values: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        mean, raw = values.chunk(2, dim=1)
        return mean, functional.softplus(raw.contiguous()) + 1e-6

    log_q = network("classify", x).log_softmax(dim=1)
    if guide is None:
        uniform = torch.rand(log_q.shape, generator=noise, device=x.device).clamp_min(1e-20)
        y = ((log_q - (-uniform.log()).log()) / temperature).softmax(dim=1)
        categorical = (log_q.exp() * log_q).sum() + len(x) * math.log(k)
    else:
        y = functional.one_hot(guide, k).float()
        categorical = -(y * log_q).sum()
    mean, variance = gaussian(network("encode", torch.cat([x, y], dim=1)))
    prior_mean, prior_variance = gaussian(affine("prior", y))
    draw = torch.randn(mean.shape, generator=noise, device=x.device)
    z = torch.addcmul(mean, variance.sqrt(), draw)
    under_prior = (z - prior_mean).square() / prior_variance + (prior_variance / variance).log()
    latent = under_prior.sum() - draw.square().sum()
    reconstruction = functional.mse_loss(network("decode", z), x, reduction="sum")
    return (RECONSTRUCTION_WEIGHT * reconstruction + latent / 2 + categorical) / len(x)


def train_epoch(
    data: TrainingData, state: Mapping[str, np.ndarray], epoch: int, options: GmvaeOptions, seed: int
) -> dict[str, np.ndarray]:
    """From `weights`, Adam's `moments` and `steps` to the same an epoch later, with that epoch's `losses`.

    Epoch 0 is the warm start. Each epoch has its own random numbers, so a restart changes nothing.
    """
    device, threads = _device(options.device), torch.get_num_threads()
    # Such small products gain nothing from threads, and their number would change the rounding.
    torch.set_num_threads(1)
    try:
        with torch.enable_grad():
            return _train_epoch(data, state, epoch, options, np.random.default_rng([seed, epoch]), device)
    finally:
        torch.set_num_threads(threads)


def _train_epoch(
    data: TrainingData,
    state: Mapping[str, np.ndarray],
    epoch: int,
    options: GmvaeOptions,
    rng: np.random.Generator,
    device: str,
) -> dict[str, np.ndarray]:
    train, validation, weights, moments = (
        torch.tensor(each, device=device) for each in (data.train, data.validation, state["weights"], state["moments"])
    )
    guide = torch.tensor(data.guide, device=device) if epoch == 0 else None
    noise = torch.Generator(device).manual_seed(int(rng.integers(2**62)))
    temperature, steps = max(2 ** (-(epoch - 1) / 50), 0.5), int(state["steps"])
    size = min(options.batch_size, max(32, len(train) // FEWEST_STEPS))
    order = rng.integers(len(train), size=GUIDED_STEPS * min(size, 256)) if epoch == 0 else rng.permutation(len(train))
    batches = torch.tensor(order, device=device).tensor_split(GUIDED_STEPS if epoch == 0 else -(-len(train) // size))
    rate, total = options.learning_rate * (GUIDED_RATE if epoch == 0 else 1), torch.zeros((), device=device)
    weights.requires_grad_()
    for rows in batches:
        loss = loss_of(
            weights, train[rows], data.classifier.k, temperature, noise, None if guide is None else guide[rows]
        )
        [gradient] = torch.autograd.grad(loss, weights)
        # Adam on the one vector; torch.optim takes longer to import than a small atlas takes to train.
        with torch.no_grad():
            steps += 1
            moments[0].lerp_(gradient, 0.1)
            moments[1].lerp_(gradient.square(), 0.001)
            spread = (moments[1] / (1 - 0.999**steps)).sqrt_().add_(1e-8)
            weights.addcdiv_(moments[0], spread, value=-rate / (1 - 0.9**steps))
            total += loss / len(batches)
    with torch.no_grad():
        # The same noise each time, so that epochs can be compared.
        checked = loss_of(weights, validation, data.classifier.k, temperature, torch.Generator(device).manual_seed(0))
    arrays = {"weights": weights, "moments": moments, "losses": torch.stack([total, checked])}
    return {name: tensor.detach().cpu().numpy() for name, tensor in arrays.items()} | {"steps": np.array(steps)}


def _device(wanted: str) -> str:
    if wanted == "cuda" and not torch.cuda.is_available():
        raise InputError("--device cuda was asked for, but torch sees no GPU where the model trains. Use --device cpu.")
    return "cuda" if wanted != "cpu" and torch.cuda.is_available() else "cpu"
