"""Provides component-wise monotonic flows, with one flow per run, domain and component."""

from study.nn.flows.affine import Affine
from study.nn.flows.base import Flow
from study.nn.flows.external import NflowsFlow
from study.nn.flows.sigmoidal import Sigmoidal
from study.nn.flows.splines import LinearRational, RationalQuadratic

__all__ = ["Affine", "Flow", "LinearRational", "NflowsFlow", "RationalQuadratic", "Sigmoidal"]
