"""What a finished flow leaves in both UIs: its verdict, with links to its run, its page and its model."""

from prefect.artifacts import create_markdown_artifact
from prefect.runtime import flow_run

from glve_cedt.components.release.card import in_the_past
from glve_cedt.components.release.promotion import Decision
from glve_cedt.components.reporting.account import Account
from glve_cedt.components.reporting.decision import checks_list
from glve_cedt.components.reporting.markdown import as_plain_text, blocks_markdown, opening_markdown
from glve_cedt.flows.runtime.session import Session
from glve_cedt.flows.tasks.page import PAGE, page_path
from glve_cedt.infra.mlflow.tracking import Run
from glve_cedt.infra.servers.local import mlflow_link, runs_page, version_page


def announce(
    session: Session,
    run: Run | None,
    verdict: Account | str,
    version: object = None,
    decision: Decision | None = None,
    details: str = "",
) -> None:
    """Describe the MLflow run, and give the flow run a summary artifact. `details`, in Markdown, follow the verdict."""
    text = verdict if isinstance(verdict, str) else verdict.summary
    blocks = [as_plain_text(verdict) if isinstance(verdict, str) else opening_markdown(verdict), details]
    if decision:
        blocks.append(blocks_markdown([in_the_past(decision.summary), checks_list(decision.to_json())]))
    pages, places = {}, []
    if run and "page" in run.tags:
        pages["Report page"] = runs_page(run.experiment_id, run.id, PAGE)
        places.append(f"The report page's file: {as_plain_text(str(page_path(session, run)))}")
    if version:
        pages[f"Model {version}"] = version_page(str(version))
    if run:
        links = " · ".join(f"[{title}]({page})" for title, page in pages.items())
        run.describe("\n\n".join(filter(None, [links, *blocks])))
        pages[f"MLflow run {run.id}"] = runs_page(run.experiment_id, run.id)
    for title, page in pages.items():
        if address := mlflow_link(session.workspace, page):
            places.append(f"[{title}]({address})")
        elif title != "Report page":
            places.append(title)
    markdown = "\n\n".join(filter(None, ["\n".join(f"- {place}" for place in places), *blocks]))
    create_markdown_artifact(markdown, key=f"{flow_run.flow_name}-summary", description=as_plain_text(text, 200))
