"""The built-in methods, by the name that `kind` gives them in a study file."""

from collections.abc import Mapping

from study.methods.adaptation.dan import Dan
from study.methods.adaptation.dann import Dann, DannBsp
from study.methods.adaptation.m3sda import M3sda
from study.methods.adaptation.mcd import Mcd
from study.methods.base import Method
from study.methods.erm import Erm
from study.methods.generative.beta_vae import BetaVae
from study.methods.generative.imsda import Imsda
from study.methods.generative.imsda_exact import ImsdaExact
from study.methods.generative.ivae import Ivae
from study.methods.linear.fastica import FastIca
from study.methods.linear.lda import Lda
from study.methods.multitask.erm_ica import ErmIca, ErmPca
from study.methods.multitask.ic_erm import IcErm

METHODS: Mapping[str, type[Method]] = {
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
