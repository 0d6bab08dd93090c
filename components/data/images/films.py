"""Which of a DICOM study's files are read. `glve listen`, `glve predict` and `glve ingest dicom` all choose here."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from glve_cedt.components.data.images.dicom_headers import NO_ID, OTHER_BODY_PART, Header, of_different_patients
from glve_cedt.components.data.images.views import NO_USABLE_VIEW, is_other_view, preference, view_named
from glve_cedt.components.data.tables.attributes import id_key
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.files import digest

MAX_FILMS = 12  # of a study. More are not opened.
WITHDRAWN = "withdrawn"


class Withdrawn(InputError):
    """No film of a study is left, after its rejection notes."""


class DifferentPatients(InputError):
    pass


class Film(NamedTuple):
    path: str
    header: Header
    arrived: float = 0.0  # where the order of arrival is known


class Selection(NamedTuple):
    films: list[Film]  # the preferred first
    left_out: list[tuple[Film, str]]  # each with its reason. Copies of the films are not among them.

    @property
    def error(self) -> InputError | None:
        """What keeps the study from being read."""
        if of_different_patients(film.header for film in self.films):
            return DifferentPatients("Its files name different patients. Export it again.")
        if self.films:
            return None
        reasons = {reason for _, reason in self.left_out}
        if WITHDRAWN in reasons:
            return Withdrawn("A rejection note has withdrawn its films.")
        if NO_USABLE_VIEW in reasons:
            return InputError("It has neither a frontal nor a lateral view.")
        causes = {f"{reason}: {film.header.detail}".rstrip(":. ") for film, reason in self.left_out}
        return InputError(f"None of its files is a readable chest radiograph ({'; '.join(sorted(causes))}).")


def select_films(files: Sequence[Film], input_check: bool = True, withdrawn: Collection[str] = ()) -> Selection:
    """`withdrawn` has the instance UIDs of rejection notes that are not among the files."""
    withdrawn = {*withdrawn, *(instance for file in files for instance in file.header.withdraws)}
    allowed = ("", NO_ID) if input_check else ("", NO_ID, OTHER_BODY_PART)
    left_out = [(file, file.header.skipped) for file in files if file.header.skipped not in allowed]
    films = []
    for film in _latest_copies([file for file in files if file.header.skipped in allowed]):
        if film.header.instance in withdrawn:
            left_out.append((film, WITHDRAWN))
        elif is_other_view(film.header.view):
            left_out.append((film, NO_USABLE_VIEW))
        else:
            films.append(film)
    films.sort(key=lambda film: (film.header.is_derived, preference(film.header.view), film.header.order))
    return Selection(films[:MAX_FILMS], left_out)


def are_laterals(films: Iterable[Film]) -> bool:
    return all(view_named(film.header.view) == "lateral" for film in films)


def revision_of(films: Iterable[Film]) -> str:
    """A hash that changes when a film is added, withdrawn or corrected. Hash it with the key before storing it."""
    fields = ("instance", "pixels", "view", "patient", "accession", "date", "sex", "age")
    return digest([tuple(getattr(film.header, name) for name in fields) for film in films])


def _latest_copies(films: Sequence[Film]) -> list[Film]:
    """One copy of each film. If a later copy has another patient, the earlier patient's other films go too."""
    kept: list[Film] = []
    corrected_from = set()
    for film in sorted(films, key=lambda film: (_recency(film), film.path), reverse=True):
        patient = id_key(film.header.patient)
        later = next((other for other in kept if _are_copies(film.header, other.header)), None)
        if later and id_key(later.header.patient) == patient:
            continue
        if later and _recency(later) > _recency(film):
            corrected_from.add(patient)
        kept.append(film)
    latest_patient = id_key(kept[0].header.patient) if kept else ""
    return [film for film in kept if id_key(film.header.patient) not in corrected_from - {latest_patient}]


def _recency(film: Film) -> tuple[str, float]:
    return film.header.corrected_at, film.arrived


def _are_copies(one: Header, other: Header) -> bool:
    """Some machines give both views of a study one instance UID, so the UID alone doesn't tell."""
    if one.instance != other.instance:
        return False
    if one.pixels and one.pixels == other.pixels:
        return True
    view = view_named(one.view)
    return bool(one.instance and view and view == view_named(other.view))
