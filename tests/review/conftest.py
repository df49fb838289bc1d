import pytest

from tests.support.receiver import receiver


@pytest.fixture
def judge():
    with receiver() as server:
        yield server


@pytest.fixture
def webhook():
    with receiver() as server:
        yield server
