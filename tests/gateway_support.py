"""Stands before a real MLflow server, and refuses the requests that a test names."""

from dataclasses import dataclass, field


@dataclass
class Gateway:
    """Answers with `status` where the address or the body holds every one of `words`."""

    uri: str = ""
    status: int = 0
    words: list[str] = field(default_factory=list)
    body: str = "<html>No.</html>"

    def block(self, status, *words):
        self.status, self.words = status, words
