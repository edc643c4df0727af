"""The methods, one to a file."""

from collections.abc import Mapping

from study.methods.base import Method
from study.methods.erm import Erm
from study.methods.erm_ica import ErmIca, ErmPca
from study.methods.imsda import Imsda

KINDS: Mapping[str, type[Method]] = {
    "imsda": Imsda,
    "erm": Erm,
    "erm_pca": ErmPca,
    "erm_ica": ErmIca,
}
