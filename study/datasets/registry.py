"""The built-in kinds of data, by the name that `data.kind` gives them in a study file."""

from collections.abc import Mapping

from study.datasets.base import DataKind
from study.datasets.images.kind import Images
from study.datasets.synthetic.domain_shift import DomainShift
from study.datasets.synthetic.multitask import Multitask
from study.datasets.synthetic.rotated_digits import RotatedDigits
from study.datasets.synthetic.shapes import Shapes
from study.datasets.tables.features import Features
from study.datasets.tables.table import Table

DATA_KINDS: Mapping[str, type[DataKind]] = {
    "domain_shift": DomainShift,
    "multitask": Multitask,
    "shapes": Shapes,
    "rotated_digits": RotatedDigits,
    "features": Features,
    "table": Table,
    "images": Images,
}
