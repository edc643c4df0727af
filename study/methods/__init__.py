"""The methods, one to a file."""

from collections.abc import Mapping

from study.methods.base import Method
from study.methods.beta_vae import BetaVae
from study.methods.dan import Dan
from study.methods.dann import Dann, DannBsp
from study.methods.erm import Erm
from study.methods.erm_ica import ErmIca, ErmPca
from study.methods.floors import FastIca, Lda
from study.methods.ic_erm import IcErm
from study.methods.imsda import Imsda
from study.methods.imsda_exact import ImsdaExact
from study.methods.ivae import Ivae
from study.methods.m3sda import M3sda
from study.methods.mcd import Mcd

KINDS: Mapping[str, type[Method]] = {
    "imsda": Imsda,
    "imsda_exact": ImsdaExact,
    "beta_vae": BetaVae,
    "ivae": Ivae,
    "erm": Erm,
    "erm_pca": ErmPca,
    "erm_ica": ErmIca,
    "ic_erm": IcErm,
    "dann": Dann,
    "dann_bsp": DannBsp,
    "dan": Dan,
    "mcd": Mcd,
    "m3sda": M3sda,
    "lda": Lda,
    "fastica": FastIca,
}
