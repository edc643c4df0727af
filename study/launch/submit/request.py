"""The `study run` command that a job is to carry out."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from study.core.identity import Identity
from study.core.past import Past
from study.core.user_code.trust import remember
from study.core.workspace import Workspace
from study.planning.plan import Plan, origin_of, plan_document
from study.planning.study_file.bundled import find_study
from study.planning.study_file.document import Document
from study.planning.study_file.spec import Spec, read_spec
from study.store.past import study_past


@dataclass(frozen=True)
class Request:
    """A study with the flags of `study run`.

    Attributes:
        spec: The study file. Its data and methods have not been checked yet.
        flags: The flags that mean the same on any machine.
    """

    spec: Spec
    workspace: Workspace
    flags: list[str]
    identity: Identity
    past: Past

    @classmethod
    def of(
        cls,
        study: str | Path,
        overrides: Sequence[str],
        workspace: Workspace,
        figures: bool,
        retrain: bool,
        trust_code: bool = False,
    ) -> "Request":
        flags = [f"--set={override}" for override in overrides]
        flags += ["--no-figures"] * (not figures) + ["--retrain"] * retrain
        flags += ["--trust-code"] if trust_code else []
        spec = read_spec(Document.read(*find_study(study), overrides))
        origin = origin_of(spec.document)
        past = study_past(workspace, spec.name, origin, trust_code, needs_ids=False)
        return cls(spec, workspace, flags, Identity.of(workspace.folder(spec.name), origin), past)

    def check(self) -> Plan:
        """Plans the study, which finds any mistake in it."""
        plan = plan_document(self.spec.document, lambda *_: self.past)
        for code in plan.code:
            remember(code.code)
        return plan

    @property
    def file(self) -> Path:
        """The study file's absolute path."""
        return self.spec.document.path.absolute()

    @property
    def folder(self) -> Path:
        """The study's folder under `--dir`."""
        return self.workspace.folder(self.spec.name)
