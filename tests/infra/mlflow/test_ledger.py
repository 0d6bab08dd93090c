from concurrent.futures import ThreadPoolExecutor

import pytest

from glve_cedt.infra.mlflow.registry import Ledger, Registry
from glve_cedt.infra.mlflow.tracking import Tracker
from glve_cedt.infra.storage.workspace import Workspace


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    return Registry(Tracker(Workspace(tmp_path_factory.mktemp("ledger"))))


@pytest.fixture
def ledger(registry, request, tmp_path):
    ledger = Ledger(registry, request.node.name)
    (tmp_path / "weights").touch()
    with registry.tracker.run(registry.tracker.experiment("tests"), "run", request.node.name, {}) as run:
        for identity in "abcdef":
            registry.register(ledger.name, identity, run, {}, lambda: tmp_path)
        assert registry.register(ledger.name, "c", run, {}, lambda: tmp_path).number == 3
    return ledger


def test_a_write_based_on_old_news_loses(ledger, registry):
    seen = ledger.read()
    assert ledger.write(seen, (1,))
    assert not ledger.write(seen, (1,))
    assert not ledger.write(seen, (2,))
    assert registry.aliases(ledger.name) == {"champion": 1}


def test_no_promotion_is_lost_among_many_at_once(ledger, registry):
    def promote(number):
        worker = Ledger(registry, ledger.name)
        seen = worker.read()
        while not worker.write(seen, (*seen.champions, number)):
            seen = worker.read()

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(promote, range(1, 7)))
    champions = ledger.read().champions
    assert sorted(champions) == [1, 2, 3, 4, 5, 6]
    assert registry.aliases(ledger.name) == {"champion": champions[-1], "previous": champions[-2]}


def test_aliases_catch_up_after_a_crash(ledger, registry, monkeypatch):
    ledger.write(ledger.read(), (1,))
    seen = ledger.read()
    with monkeypatch.context() as crash:
        crash.setattr(ledger, "_apply", lambda: None)
        ledger.write(seen, (1, 2))
    assert registry.aliases(ledger.name) == {"champion": 1}
    assert ledger.read().champion == 2
    assert registry.aliases(ledger.name) == {"champion": 2, "previous": 1}


def test_a_slow_worker_leaves_the_aliases_at_a_later_workers_entry(ledger, registry, monkeypatch):
    set_alias = ledger._set_alias

    def overtaken(alias, number):
        if (alias, number) == ("champion", 1):
            faster = Ledger(registry, ledger.name)
            assert faster.write(faster.read(), (1, 2))
        set_alias(alias, number)

    monkeypatch.setattr(ledger, "_set_alias", overtaken)
    assert ledger.write(ledger.read(), (1,))
    assert registry.aliases(ledger.name) == {"champion": 2, "previous": 1}


def test_an_alias_moved_in_mlflow_itself_counts(ledger, registry):
    ledger.write(ledger.read(), (1,))
    registry.set_alias(ledger.name, "champion", 5)
    assert ledger.read().champions == (1, 5)
