"""The GM-VAE's network, its loss and an epoch of training, in torch."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.adam import adam

from pilot_dask.cells.gmvae.layers import join_layers, split_layers
from pilot_dask.cells.gmvae.training import WARM_START, Epoch, Training, TrainingData
from pilot_dask.errors import InputError
from pilot_dask.options import GmvaeOptions

RECONSTRUCTION_WEIGHT = 2.0
LEAST_VARIANCE = 1e-6
# The warm start takes this many steps, on small batches and at several times the learning rate.
GUIDED_STEPS, GUIDED_BATCH, GUIDED_RATE = 120, 256, 5
# Few cells get smaller batches, so that an epoch still has some steps.
FEWEST_STEPS, SMALLEST_BATCH = 16, 32
# The temperature of the Gumbel-softmax falls from 1 to a half over this many epochs, and stays there.
COOLING_EPOCHS = 50
ADAM_STATE = ("exp_avg", "exp_avg_sq", "step")
# torch's defaults.
ADAM_SETTINGS: dict[str, Any] = {
    "beta1": 0.9,
    "beta2": 0.999,
    "eps": 1e-8,
    "weight_decay": 0,
    "amsgrad": False,
    "maximize": False,
}


class Network(nn.Module):
    """x is a cell, y its state and z its latent position: q(y|x), q(z|x,y), p(z|y) and p(x|z)."""

    def __init__(self, weights: np.ndarray, width: int, k: int) -> None:
        super().__init__()
        self.k = k
        layers = {name: _linear(*arrays) for name, arrays in split_layers(weights, width, k).items()}

        def perceptron(name: str) -> nn.Sequential:
            return nn.Sequential(layers[f"{name} 1"], nn.ReLU(), layers[f"{name} 2"], nn.ReLU(), layers[f"{name} 3"])

        # In the order of the stored weights.
        self.classify = perceptron("classify")
        self.encode = perceptron("encode")
        self.prior = layers["prior"]
        self.decode = perceptron("decode")

    def weights(self) -> np.ndarray:
        layers = [module for module in self.modules() if isinstance(module, nn.Linear)]
        return join_layers((layer.weight.numpy(force=True).T, layer.bias.numpy(force=True)) for layer in layers)

    def forward(self, x: Tensor, temperature: float, noise: torch.Generator, guide: Tensor | None = None) -> Tensor:
        """The loss: the mean of 2 |x - x'|^2 + [log q(z|x,y) - log p(z|y)] + [sum q log q + log K].

        With a `guide`, y is that label, and the last term is the classifier's cross-entropy with it.
        """
        log_q = self.classify(x).log_softmax(dim=1)
        if guide is None:
            # torch's own gumbel_softmax takes no generator.
            uniform = torch.rand(log_q.shape, generator=noise, device=x.device).clamp_min(1e-20)
            minus_gumbel = uniform.log_().neg_().log_()
            y = ((log_q - minus_gumbel) / temperature).softmax(dim=1)
            state_loss = (log_q.exp() * log_q).sum() + len(x) * math.log(self.k)
        else:
            y = functional.one_hot(guide, self.k).float()
            state_loss = functional.nll_loss(log_q, guide, reduction="sum")

        mean, variance = _gaussian(self.encode(torch.cat([x, y], dim=1)))
        prior_mean, prior_variance = _gaussian(self.prior(y))
        draw = torch.randn(mean.shape, generator=noise, device=x.device)
        z = torch.addcmul(mean, variance.sqrt(), draw)
        under_prior = (z - prior_mean).square() / prior_variance + (prior_variance / variance).log()
        latent_loss = (under_prior.sum() - draw.square().sum()) / 2

        reconstruction_loss = functional.mse_loss(self.decode(z), x, reduction="sum")
        return (RECONSTRUCTION_WEIGHT * reconstruction_loss + latent_loss + state_loss) / len(x)


def train_epoch(data: TrainingData, training: Training, epoch: int, options: GmvaeOptions, seed: int) -> Epoch:
    """One more epoch. Each has its own random numbers, so a restart changes nothing."""
    device = _device(options.device)
    rng = np.random.default_rng([seed, epoch])
    noise = torch.Generator(device).manual_seed(int(rng.integers(2**62)))
    temperature = max(0.5 ** ((epoch - 1) / COOLING_EPOCHS), 0.5)
    is_guided = epoch == WARM_START

    cells = torch.tensor(data.train, device=device)
    guide = torch.tensor(data.guide, device=device) if is_guided else None
    batches = _batches(len(cells), options.batch_size, is_guided, rng, device)
    network = Network(training.weights, cells.shape[1], data.classifier.k).to(device)
    rate = GUIDED_RATE * options.learning_rate if is_guided else options.learning_rate
    optimiser = _Adam(network, rate, training.optimiser)

    # Summed on the device, since reading each batch's loss would make a GPU wait.
    summed_loss = torch.zeros((), device=device)
    with _one_thread(), torch.enable_grad():
        for rows in batches:
            loss = network(cells[rows], temperature, noise, None if guide is None else guide[rows])
            optimiser.step(loss)
            summed_loss += loss.detach()
    with _one_thread(), torch.no_grad():
        # The same noise each time, so that epochs can be compared.
        same_noise = torch.Generator(device).manual_seed(0)
        validation_loss = network(torch.tensor(data.validation, device=device), temperature, same_noise)
    return Epoch(network.weights(), optimiser.to_arrays(), summed_loss.item() / len(batches), validation_loss.item())


def _linear(matrix: np.ndarray, bias: np.ndarray) -> nn.Linear:
    # On no device, since random first weights would be drawn from the user's own generator.
    layer = nn.Linear(*matrix.shape, device="meta")
    layer.weight = nn.Parameter(torch.tensor(matrix.T).contiguous())
    layer.bias = nn.Parameter(torch.tensor(bias))
    return layer


def _gaussian(outputs: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the variance that a layer's outputs stand for."""
    mean, raw_variance = outputs.chunk(2, dim=1)
    return mean, functional.softplus(raw_variance.contiguous()) + LEAST_VARIANCE


def _batches(
    n_cells: int, batch_size: int, is_guided: bool, rng: np.random.Generator, device: str
) -> tuple[Tensor, ...]:
    size = min(batch_size, max(SMALLEST_BATCH, n_cells // FEWEST_STEPS))
    if is_guided:
        rows = rng.integers(n_cells, size=GUIDED_STEPS * min(size, GUIDED_BATCH))
        return torch.tensor(rows, device=device).tensor_split(GUIDED_STEPS)
    return torch.tensor(rng.permutation(n_cells), device=device).tensor_split(math.ceil(n_cells / size))


class _Adam:
    """torch's fused Adam, with its state as plain arrays, which a client without torch can hold and save.

    The class `torch.optim.Adam` would import torch's compiler, which takes longer than training on a small atlas.
    """

    def __init__(self, network: Network, rate: float, arrays: Mapping[str, np.ndarray]) -> None:
        self.parameters = list(network.parameters())
        self.rate = rate
        self.state: dict[str, list[Tensor]] = {name: [] for name in ADAM_STATE}
        for at, parameter in enumerate(self.parameters):
            for name, tensors in self.state.items():
                zeros = np.zeros(() if name == "step" else parameter.shape, np.float32)
                tensors.append(torch.tensor(arrays.get(f"{at} {name}", zeros), device=parameter.device))

    def step(self, loss: Tensor) -> None:
        gradients = list(torch.autograd.grad(loss, self.parameters))
        means, squares, steps = self.state.values()
        with torch.no_grad():
            adam(self.parameters, gradients, means, squares, [], steps, lr=self.rate, fused=True, **ADAM_SETTINGS)

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {
            f"{at} {name}": values.numpy(force=True)
            for name, tensors in self.state.items()
            for at, values in enumerate(tensors)
        }


@contextmanager
def _one_thread() -> Iterator[None]:
    """Such small products gain nothing from threads, and their number would change the rounding."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _device(wanted: str) -> str:
    if wanted == "cuda" and not torch.cuda.is_available():
        raise InputError("--device cuda was asked for, but torch sees no GPU where the model trains. Use --device cpu.")
    return "cuda" if wanted != "cpu" and torch.cuda.is_available() else "cpu"
