"""Ordinary encoders, as a user would write them for one run."""

from torch import Tensor, nn


class Mlp(nn.Module):
    """Two hidden layers, each with batch norm and dropout."""

    def __init__(self, shape: tuple[int, ...], outputs: int, hidden: int = 32) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.Linear(shape[0], hidden), nn.BatchNorm1d(hidden), nn.ReLU(), nn.Dropout(0.1)),
            *(nn.Linear(hidden, hidden), nn.BatchNorm1d(hidden), nn.ReLU(), nn.Dropout(0.1)),
            nn.Linear(hidden, outputs),
        )

    def forward(self, x: Tensor) -> Tensor:
        """Maps (rows, features) to (rows, outputs)."""
        return self.layers(x)


class MlpByLayer(Mlp):
    """The same network, whose `forward` calls the layers one by one."""

    def forward(self, x: Tensor) -> Tensor:
        """Maps (rows, features) to (rows, outputs)."""
        for layer in self.layers:
            x = layer(x)
        return x


class Conv(nn.Module):
    """Two 1-D convolutions, each with batch norm and pooling."""

    def __init__(self, shape: tuple[int, ...], outputs: int, channels: int = 8) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv1d(1, channels, 5, padding=2),
            *(nn.BatchNorm1d(channels), nn.ReLU(), nn.MaxPool1d(2)),
            nn.Conv1d(channels, 2 * channels, 5, padding=2),
            *(nn.BatchNorm1d(2 * channels), nn.ReLU(), nn.AdaptiveAvgPool1d(4)),
        )
        self.head = nn.Sequential(nn.Flatten(), nn.Dropout(0.1), nn.Linear(8 * channels, outputs))

    def forward(self, x: Tensor) -> Tensor:
        """Maps (rows, length) to (rows, outputs)."""
        return self.head(self.body(x[:, None]))
