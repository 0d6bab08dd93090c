"""What retraining takes over from the champion: the patients that it was released on, and the site it is adapted to."""

import logging
from itertools import compress

from glve_cedt.components.release.audited import Audited
from glve_cedt.components.release.lineage import ADAPTED, Lineage
from glve_cedt.components.release.references import current_aliases
from glve_cedt.components.release.seen import Seen, manifest_at
from glve_cedt.components.release.site_studies import studies_to_adapt_again
from glve_cedt.flows.runtime.data import Data
from glve_cedt.flows.runtime.request import Request
from glve_cedt.flows.runtime.session import Session
from glve_cedt.flows.tasks.adapting import adapt_to_site, finding_settings, with_page
from glve_cedt.infra.mlflow.names import MODEL
from glve_cedt.infra.mlflow.registry import Version
from glve_cedt.infra.mlflow.tracking import Run

log = logging.getLogger(__name__)


def keeping_back_for_the_gate(session: Session, data: Data) -> Data:
    """The gate judges on the champion's studies too, so their patients stay out of training."""
    champion = _champion(session, session.registered_name(MODEL, data))
    studies = data.to_learn_from(with_labels=True)
    released_on = Seen.of(session.registry, champion).released_on if champion else Seen()
    patients = {study.person for study in compress(studies, released_on.among(studies, session.workspace))}
    return data.keeping_back(session.settings.gate.reserve, patients)


def adapted_like_the_champion(session: Session, run: Run, request: Request, trained: Version) -> Version:
    """If the champion is adapted, the new version adapted on the same studies. Otherwise, that version itself."""
    version = _champion(session, trained.name)
    if not (version and Lineage.of(version).origin == ADAPTED and Lineage.of(trained).has_reader):
        return trained
    champion, parent = (Audited.of(session.registry, model) for model in (version, trained))
    site = studies_to_adapt_again(champion.seen, parent.seen, session.workspace)
    if not site:
        log.info("%s has learned from the site that %s is adapted to, so it is not adapted.", trained, version)
        return trained
    log.info("%s is adapted to a site, so %s is adapted to it too.", version, trained)
    group = champion.seen.own.groups[0]
    data = Data(group.sources, (manifest_at(group.manifest, session.workspace),), None, ())
    findings = finding_settings(champion, request, session.settings.findings)
    with run.child("adaptation") as child:
        outcome = adapt_to_site(session, child, data, parent, trained, site, findings)
        return with_page(session, child, data, outcome).version


def _champion(session: Session, name: str) -> Version | None:
    number = current_aliases(session.registry, name).get("champion")
    return session.registry.version(name, number) if number else None
