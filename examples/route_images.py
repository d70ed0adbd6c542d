"""Put a small image model before a large one, and lose at most two points of accuracy."""

import torch
from sklearn.datasets import load_digits
from torch import nn

import gatewise as gw

torch.manual_seed(0)
digits = load_digits()
order = torch.randperm(len(digits.target))
X = torch.tensor(digits.images, dtype=torch.float32)[order, None] / 16
y = torch.tensor(digits.target)[order]
train, held_out, new = slice(600), slice(600, 1400), slice(1400, None)


def trained(*layers: nn.Module, steps: int) -> nn.Module:
    network = nn.Sequential(*layers)
    optimiser = torch.optim.Adam(network.parameters(), lr=0.01)
    for _ in range(steps):
        optimiser.zero_grad()
        nn.functional.cross_entropy(network(X[train]), y[train]).backward()
        optimiser.step()
    return network


small = trained(nn.AvgPool2d(2), nn.Flatten(), nn.Linear(16, 10), steps=500)
large = trained(nn.Conv2d(1, 32, 3), nn.ReLU(), nn.Flatten(), nn.Linear(1152, 10), steps=80)

# gatewise never looks into the images: its gate reads the small model's output.
model = gw.RoutedClassifier(large, surrogate=small, max_drop=0.02)
model.fit(X[train], y[train], X_cal=X[held_out], y_cal=y[held_out])
print(model.certificate_)
right = model.score(X[new], y[new].numpy())
print(f"New images: {model.route(X[new]).mean():.1%} routed, {right:.1%} right.")
