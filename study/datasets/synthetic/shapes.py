"""The `shapes` kind of data: small rendered images whose latents are known."""

from typing import Annotated

import numpy as np
from pydantic import Field

from study.core.data import Array, Dataset
from study.core.seeds import generator
from study.datasets.domain import MAX_GENERATED_VALUES, Files, check_size
from study.datasets.synthetic.generated import Drawn, GeneratedKind

Share = Annotated[float, Field(ge=0, le=1)]
_CLASSES = {"small": (-1, -1), "wide": (1, -1), "tall": (-1, 1), "large": (1, 1)}
_SEPARATION = 1.2
_CONTENT, _STYLE = 4, 2


class Shapes(GeneratedKind):
    """Colour images of one ellipse. Its shape gives the class, and its colours vary by domain.

    The content z_c is the ellipse's width, height and position. The style z_s is its hue and the
    brightness of the background. A class c is a pair of signs, and in domain u

        (width, height) ~ N(1.2 c, I),   z̃_s ~ N(ρ c, (1 − ρ²) I),   z_s = m_u + s_u z̃_s

    with m_u ~ U(−3, 3) and s_u ~ U(0.3, 1). The classes overlap, so the content alone gives an
    accuracy of 78%. A row of x is the image's pixels, as red, green and blue.

    Attributes:
        domains: The number of domains. They are named 0, 1, 2 and so on.
        samples: The number of training rows in each domain. The validation and test sets each have
            half as many, and the target's test set has `test_rows`.
        size: The width and height of an image, in pixels.
        style_signal: ρ, how much the style says about the class. At 1 it gives the class away, to a
            model that has learned the domain's m and s.
        label_shift: How unequal the target's classes are. Each class has 1 − `label_shift` times
            the share of the one before it, in a random order. The sources' classes are equal.
        noise: The standard deviation of Gaussian noise on each pixel, whose range is 0 to 1.
    """

    domains: Annotated[int, Field(ge=2, le=1000)] = 6
    samples: Annotated[int, Field(ge=100)] = 1000
    size: Annotated[int, Field(ge=6, le=64)] = 10
    style_signal: Share = 0.0
    label_shift: Share = 0.0
    noise: Share = 0.02

    @property
    def held_out(self) -> int:
        """Half of `samples`."""
        return self.samples // 2

    def build(self, files: Files, seed: int) -> Dataset:
        """Draw and render the latents, and split the rows into train, validation and test."""
        features = 3 * self.size**2
        check_size("samples", 2 * self.samples * self.domains * features, MAX_GENERATED_VALUES)
        check_size("test_rows", self.more_test_rows * features, MAX_GENERATED_VALUES)
        seed, used = seed if self.seed is None else self.seed, self.in_use(files)
        domains = [self._domain(seed, name, is_target=name == used[-1]) for name in used]
        return Dataset(
            family="features",
            task="classes",
            outputs=len(_CLASSES),
            has_target=True,
            classes=list(_CLASSES),
            domains=used,
            picture_shape=(self.size, self.size, 3),
            **self._split(domains, _STYLE)._asdict(),
        )

    def _domain(self, seed: int, name: str, is_target: bool) -> Drawn:
        """Draw one domain's pixels, labels and latents."""
        random = generator(seed, "domain", int(name))
        mean, spread = random.uniform(-3, 3, _STYLE), random.uniform(0.3, 1, _STYLE)
        shares = (1 - self.label_shift * is_target) ** random.permutation(len(_CLASSES))

        def draw(count: int) -> tuple[Array, Array, Array]:
            y = random.choice(len(_CLASSES), count, p=shares / shares.sum())
            signs = np.array(list(_CLASSES.values()))[y]
            z = random.normal(size=(count, _CONTENT + _STYLE))
            z[:, :2] += _SEPARATION * signs
            style = self.style_signal * signs + np.sqrt(1 - self.style_signal**2) * z[:, _CONTENT:]
            z[:, _CONTENT:] = mean + spread * style
            pixels = render(z, self.size).reshape(count, 3 * self.size**2)
            return (pixels + self.noise * random.normal(size=pixels.shape)).astype(np.float32), y, z

        # The target's further rows are drawn afterwards, so they leave the others unchanged.
        parts = draw(self.samples + 2 * self.held_out), draw(self.more_test_rows * is_target)
        return Drawn(*map(np.concatenate, zip(*parts, strict=True)))


def render(z: Array, size: int) -> Array:
    """Draw latents (rows, 6) as images (rows, size, size, 3), with soft edges."""
    width, height, left, top, hue, brightness = z.T[..., None, None]
    grid = np.linspace(-1, 1, size)
    across = (grid - 0.1 * left) / (0.5 + 0.3 * np.tanh(width / 3))
    down = (grid[:, None] - 0.1 * top) / (0.5 + 0.3 * np.tanh(height / 3))
    inside = (0.5 + 0.5 * np.tanh(4 * (1 - np.hypot(across, down))))[..., None]
    colour = 0.5 + 0.5 * np.cos(0.5 * hue[..., None] + 2 * np.pi / 3 * np.arange(3))
    return np.asarray(inside * colour + (1 - inside) * (0.5 + 0.08 * brightness[..., None]))
