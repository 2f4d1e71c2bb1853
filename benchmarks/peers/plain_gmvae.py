"""The GM-VAE with the paper's settings, in plain torch: unscaled input, batch 32, 50 epochs, a random start."""

import math

import torch
from sklearn.mixture import GaussianMixture
from torch import nn
from torch.nn.functional import gumbel_softmax, softplus


def network(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 50), nn.ReLU(), nn.Linear(50, 50), nn.ReLU(), nn.Linear(50, outputs))


def gaussian(values):
    mean, raw = values.chunk(2, dim=1)
    return torch.distributions.Normal(mean, (softplus(raw) + 1e-8).sqrt(), validate_args=False)


def train(cells, k, seed=0, epochs=50):
    """Returns each cell's probabilities q(y|x)."""
    torch.manual_seed(seed)
    cells, width = torch.tensor(cells, dtype=torch.float32), cells.shape[1]
    parts = nn.ModuleList([network(width, k), network(width + k, 100), nn.Linear(k, 100), network(50, width)])
    for layer in parts.modules():
        if isinstance(layer, nn.Linear):
            nn.init.xavier_normal_(layer.weight)
            nn.init.zeros_(layer.bias)
    classify, encode, prior, decode = parts
    optimiser = torch.optim.Adam(parts.parameters(), 1e-3)
    training = cells[torch.randperm(len(cells))[: int(0.8 * len(cells))]]
    for epoch in range(epochs):
        for x in training[torch.randperm(len(training))].split(32):
            log_q = classify(x).log_softmax(1)
            y = gumbel_softmax(log_q, max(2 ** (-epoch / 50), 0.5))
            posterior = gaussian(encode(torch.cat([x, y], 1)))
            z = posterior.rsample()
            loss = 2 * (decode(z) - x).square().sum(1) + (log_q.exp() * log_q).sum(1) + math.log(k)
            loss = loss + (posterior.log_prob(z) - gaussian(prior(y)).log_prob(z)).sum(1)
            optimiser.zero_grad()
            loss.mean().backward()
            optimiser.step()
    with torch.no_grad():
        return classify(cells).softmax(1).double().numpy()


def states(cells, k, seed=0, epochs=50):
    return GaussianMixture(k, random_state=seed).fit_predict(train(cells, k, seed, epochs))
