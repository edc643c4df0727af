"""Keeps the passwords and tokens in addresses out of messages, links and scripts."""

import re

_SCHEME = r"[A-Za-z][\w+.-]*:/+"
_ADDRESS = re.compile(rf"({_SCHEME})?(?:.*@)?([^?#]*).*", re.DOTALL)
_IN_TEXT = re.compile(r"""[^\s'"(<]*(?::\S*@|\?\w+=)\S*""")


def public_address(address: str) -> str:
    """Returns the address without its user, password and query.

    A password may hold `/`, `#` or `?`, at which `urlsplit` would end the host's part.
    """
    start, is_query, _ = address.partition("?")
    if is_query and ":" not in re.sub(rf"^{_SCHEME}|:\d+(?=/|$)", "", start):
        # No password has begun, so an @ after this point is in the query.
        address = start
    parts = _ADDRESS.fullmatch(address)
    assert parts
    is_file = address.startswith(("sqlite:", "file:", "/", "."))
    return start if is_file else (parts[1] or "") + parts[2]


def may_hold_password(address: str) -> bool:
    """Whether the address has any part that `public_address` hides."""
    return public_address(address) != address


def without_passwords(text: str) -> str:
    """Returns the text with each address in it replaced by its `public_address`."""
    return _IN_TEXT.sub(lambda found: public_address(found[0]), text)
