"""The kinds of data, one to a file."""

from collections.abc import Mapping

from study.datasets.base import DataKind
from study.datasets.domain_shift import DomainShift
from study.datasets.features import Features
from study.datasets.images import Images
from study.datasets.multitask import Multitask
from study.datasets.rotated_digits import RotatedDigits
from study.datasets.table import Table

KINDS: Mapping[str, type[DataKind]] = {
    "domain_shift": DomainShift,
    "multitask": Multitask,
    "rotated_digits": RotatedDigits,
    "features": Features,
    "table": Table,
    "images": Images,
}
