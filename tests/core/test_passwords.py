"""No password or token in an address reaches a message or a link."""

import pytest

from study import api
from study.core.passwords import may_hold_password, public_address, without_passwords
from study.store.links import ui_address

ADDRESSES = {
    "me:hush@host": "host",
    "postgresql:/me:hush@db/runs": "postgresql:/db/runs",
    "unknown://me:a/hush@db/runs": "unknown://db/runs",
    "unknown://me:a?b#c@hush@db:5/runs": "unknown://db:5/runs",
    "unknown://host:5/runs?token=hush": "unknown://host:5/runs",
    "unknown://host/runs?user=a@b&token=hush": "unknown://host/runs",
    "unknown://hush@host": "unknown://host",
    "host/runs?token=hush": "host/runs",
    "databricks://me:hush@host": "databricks://host",
}


@pytest.mark.parametrize(("address", "public"), ADDRESSES.items())
def test_the_secret_part_is_hidden_everywhere(tmp_path, address, public):
    assert (public_address(address), may_hold_password(address)) == (public, True)
    assert without_passwords(f"No {address} here") == f"No {public} here"
    with pytest.raises((api.InputError, api.StoreError)) as raised:
        api.status("s", dir=tmp_path, tracking_uri=address)
    assert "hush" not in str(raised.value)


def test_a_link_has_no_token():
    assert ui_address("https://me:hush@host/mlflow/?token=hush") == "https://host/mlflow"


@pytest.mark.parametrize("address", ["http://host:5000/a", "sqlite:////home/me@lab/mlflow.db"])
def test_an_address_without_one_stays_whole(address):
    assert without_passwords(f"No {address} here") == f"No {address} here"
    assert not may_hold_password(address)
