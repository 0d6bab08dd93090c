from functools import partialmethod

from prefect import flow, task
from prefect.client.orchestration import SyncPrefectClient
from prefect.states import Running

from glve_cedt.flows.runtime.supervision import close_task_runs, in_terms_of, task_runs


def test_task_runs_past_the_servers_first_page_are_closed(prefect, monkeypatch):
    monkeypatch.setattr(SyncPrefectClient, "read_task_runs", partialmethod(SyncPrefectClient.read_task_runs, limit=2))
    flow_run, step = prefect.create_flow_run(flow(lambda: None, name="many tasks")), task(lambda: None)
    for number in range(5):
        prefect.create_task_run(step, flow_run.id, str(number), state=Running())
    close_task_runs(flow_run.id)
    assert [run.state_name for run in task_runs(prefect, [flow_run.id])] == ["Crashed"] * 5


def test_a_message_names_the_forms_parameters_and_leaves_other_options():
    message = "Pass --iu-xray SRC or --set a=b, or run `glve promote --force`. x--data stays."
    expected = "Pass `iu_xray` SRC or `overrides` a=b, or run `glve promote --force`. x--data stays."
    assert in_terms_of(["iu_xray", "overrides", "data"], message) == expected
