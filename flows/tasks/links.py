"""What a finished flow leaves in both UIs: its verdict, with links to its run, its page and its model."""

from prefect.artifacts import create_markdown_artifact
from prefect.runtime import flow_run

from glve_cedt.components.release.card import as_plain_text, checks_table, in_the_past
from glve_cedt.components.release.promotion import Decision
from glve_cedt.flows.runtime.session import Session
from glve_cedt.flows.tasks.page import PAGE
from glve_cedt.infra.mlflow.tracking import Run
from glve_cedt.infra.servers.local import mlflow_link, runs_page, version_page


def announce(
    session: Session,
    run: Run | None,
    verdict: str,
    version: object = None,
    decision: Decision | None = None,
    table: str = "",
) -> None:
    """Describe the MLflow run, and give the flow run a summary artifact. `verdict` is text, and `table` Markdown."""
    blocks = [as_plain_text(verdict, 2000), table]
    if decision:
        blocks += [as_plain_text(in_the_past(decision.summary)), checks_table(decision.to_json())]
    pages = {}
    if run and "page" in run.tags:
        pages["Report page"] = runs_page(run.experiment_id, run.id, PAGE)
    if version:
        pages[f"Model {version}"] = version_page(str(version))
    if run:
        links = " · ".join(f"[{title}]({page})" for title, page in pages.items())
        run.describe("\n\n".join(filter(None, [blocks[0], links, *blocks[1:]])))
        pages[f"MLflow run {run.id}"] = runs_page(run.experiment_id, run.id)
    addresses = {title: mlflow_link(session.workspace, page) for title, page in pages.items()}
    listed = "\n".join(f"- [{title}]({address})" if address else f"- {title}" for title, address in addresses.items())
    markdown = "\n\n".join(filter(None, [*blocks, listed]))
    create_markdown_artifact(markdown, key=f"{flow_run.flow_name}-summary", description=as_plain_text(verdict, 200))
