"""Trains a classifier that also learns from its confident predictions on the target."""

import argparse

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset


class Net(nn.Module):
    """A classifier with one hidden layer."""

    def __init__(self, features, width, classes):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(features, width), nn.BatchNorm1d(width), nn.ReLU())
        self.head = nn.Sequential(nn.Dropout(0.5), nn.Linear(width, classes))

    def forward(self, x):
        """Returns the logits."""
        return self.head(self.body(x))


def load(path):
    """Reads the sources' features and labels, and the target's features."""
    arrays = np.load(path)
    return (torch.from_numpy(arrays[name]) for name in ("x", "y", "x_target"))


def pseudo_label_loss(logits, threshold):
    """Returns the cross-entropy with the model's own labels, where it is sure of them."""
    confidence, labels = logits.detach().softmax(1).max(1)
    return (F.cross_entropy(logits, labels, reduction="none") * (confidence > threshold)).mean()


def main(data, report, lr=1e-3, width=128, epochs=10, threshold=0.9):
    """Trains the model, and prints the last loss of each epoch."""
    x, y, x_target = data.x, data.y, data.x_target
    loader = DataLoader(TensorDataset(x, y), batch_size=64, shuffle=True, drop_last=True)
    model = Net(x.shape[1], width, int(y.max()) + 1)
    optimizer = torch.optim.Adam(model.parameters(), lr=lr, weight_decay=1e-4)
    for epoch in range(epochs):
        for inputs, labels in loader:
            unlabelled = x_target[torch.randint(len(x_target), (len(inputs),))]
            source, target = model(torch.cat([inputs, unlabelled])).chunk(2)
            loss = F.cross_entropy(source, labels) + pseudo_label_loss(target, threshold)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch}: loss {loss.item():.3f}")
        report(model, loss=loss)
    return model


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("path")
    parser.add_argument("--lr", type=float, default=1e-3)
    torch.save(main(**vars(parser.parse_args())).state_dict(), "model.pt")
