"""The curriculum manager for source selection (CMSS)."""

from typing import Any, ClassVar

from torch import Tensor
from torch.nn import functional as F

from study.methods.adaptation.adapter import Adapter, AdapterSettings, features_and_logits
from study.methods.base import Batch, Stack
from study.methods.parts import networks
from study.nn.alignment import reverse_gradient


class Cmss(Adapter):
    """CMSS is DANN with a manager that picks the source rows which look most like the target.

    Yang, Balaji, Lim and Shrivastava, "Curriculum Manager for Source Selection in Multi-Source
    Domain Adaptation", ECCV 2020.

        loss = cross-entropy − ½ Σ w log D(z) on the sources − ½ mean log(1 − D(z)) on the target

    w (runs, source rows) is the softmax of the manager's scores over the batch. The manager
    maximises D's loss, and the encoder gets D's gradient times −alignment. Domain labels are not
    used.

    The paper's manager is a second backbone. Here it has one hidden layer, and reads the encoder's
    input. The definition is from memory of the paper, and was not checked against its text.
    """

    needs_classes = False
    has_side_network = True
    own_defaults: ClassVar[dict[str, Any]] = {"alignment": 1.0}

    def __init__(self, settings: AdapterSettings, stack: Stack) -> None:
        super().__init__(settings, stack)
        self.discriminator = networks.mlp([settings.latents, settings.width, 1], settings, stack)
        self.manager = networks.mlp([stack.shape.features, settings.width, 1], settings, stack)

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        """Return the loss, the cross-entropy and the discriminator's loss, each (runs,)."""
        z, logits = features_and_logits(self, batch)
        label_loss = self.label_loss(logits, batch)
        scores = self.manager(batch.sources.x.detach(), batch.domains)[..., 0]
        weights = reverse_gradient(scores, 1.0).softmax(1)
        z = reverse_gradient(z, self.weight(batch)[:, None, None])
        source, target = self.discriminator(z, batch.domains)[..., 0].chunk(2, dim=1)
        domain = ((weights * F.softplus(-source)).sum(1) + F.softplus(target).mean(1)) / 2
        return {self.label_term: label_loss, "domain": domain, "loss": label_loss + domain}
