"""The data sets that a user names for a flow, in the flat form of its options."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from glve_cedt.components.data.data_source import KINDS, WITH_OWN_TABLE, WITH_REPORTS_APART, WITHOUT_REPORTS, DataSource
from glve_cedt.infra.config.names import one_of
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.addresses import absolute, is_missing

PASS_STUDIES = "Pass --iu-xray SRC, --studies TABLE or --data KIND=SRC"
PATHS = ("iu_xray", "chestxray14", "studies", "split", "chestxray14_split", "reports")


@dataclass(frozen=True)
class Sources:
    iu_xray: str | None = None
    chestxray14: str | None = None
    studies: str | None = None
    split: str | None = None
    chestxray14_split: str | None = None
    data: list[str] | None = None
    columns: list[str] | None = None
    reports: str | None = None
    numbering: list[str] | None = None

    def __bool__(self) -> bool:
        return any(vars(self).values())

    def __str__(self) -> str:
        given = {name: value for name, value in vars(self).items() if value}
        return ", ".join(f"{name} = {' '.join(one) if isinstance(one, list) else one}" for name, one in given.items())

    def each(self) -> list[DataSource]:
        """In the order of KINDS, each with the options that are for it."""
        named = self._named()
        kinds = [kind for kind, _ in named]
        if kinds.count("chestxray14") > 1:
            raise InputError("ChestX-ray14 was given twice. Name the one folder that holds all of its parts.")
        takes_split = _taker("--split", self.split, kinds, ("iu-xray",) if "iu-xray" in kinds else WITH_OWN_TABLE)
        takes_reports = _taker("--reports", self.reports, kinds, WITH_REPORTS_APART)
        own_tables = sum(kind in WITH_OWN_TABLE for kind in kinds)
        if self.columns and not own_tables:
            raise InputError(f"--column is for the tables of {' and '.join(WITH_OWN_TABLE)}, and none was given.")
        numberings = self._numberings([address for kind, address in named if kind in WITH_OWN_TABLE])
        return [
            DataSource(
                kind,
                address,
                split={takes_split: self.split, "chestxray14": self.chestxray14_split}.get(kind),
                reports=self.reports if kind == takes_reports else None,
                columns=tuple(self.columns or ()) if kind in WITH_OWN_TABLE else (),
                shares_columns=own_tables > 1,
                numbering=numberings.get(address, "") if kind in WITH_OWN_TABLE else "",
            )
            for kind, address in named
        ]

    @property
    def may_have_reports(self) -> bool:
        return any(kind not in WITHOUT_REPORTS for kind, _ in self._named())

    @property
    def has_chestxray14(self) -> bool:
        return any(kind == "chestxray14" for kind, _ in self._named())

    def missing(self) -> list[str]:
        """The paths that this machine doesn't have."""
        paths = [*(address for _, address in self._named()), self.split, self.reports]
        return list(filter(is_missing, filter(None, paths)))

    def absolute(self) -> "Sources":
        """With absolute paths, for a process that starts in another folder."""
        paths = {name: absolute(source) for name in PATHS if (source := getattr(self, name))}
        data = self.data and [f"{kind}={absolute(address)}" for kind, address in map(_kind_and_address, self.data)]
        numbering = [
            f"{name}={address}" if address else name for name, address in map(_name_and_address, self.numbering or ())
        ]
        return replace(self, data=data, numbering=numbering or None, **paths)  # type: ignore[arg-type]

    def _numberings(self, own_sources: Sequence[str]) -> dict[str, str]:
        """By a source's address, the name of its numbering of patients. A bare NAME is for the only own source."""
        numberings = {}
        for text in self.numbering or ():
            name, address = _name_and_address(text)
            meant = [source for source in own_sources if address in ("", source)]
            if not name or len(meant) != 1:
                raise InputError(
                    f"--numbering {text}: write it as NAME=SRC, where SRC is a table or a DICOM folder of yours."
                )
            numberings[meant[0]] = name
        return numberings

    def _named(self) -> list[tuple[str, str]]:
        short = {"iu-xray": self.iu_xray, "chestxray14": self.chestxray14, "studies": self.studies}
        named = [(kind, address) for kind, address in short.items() if address]
        named += map(_kind_and_address, self.data or ())
        return sorted(
            {(kind, absolute(address)) for kind, address in named}, key=lambda one: (KINDS.index(one[0]), one)
        )


def _kind_and_address(text: str) -> tuple[str, str]:
    kind, _, address = text.partition("=")
    if not address.strip():
        raise InputError(f"--data {text}: write it as KIND=SRC, where KIND is one of {', '.join(KINDS)}.")
    return one_of(kind, KINDS, "data set"), address.strip()


def _name_and_address(text: str) -> tuple[str, str]:
    name, _, address = text.partition("=")
    return name.strip().casefold(), address.strip() and absolute(address.strip())


def _taker(option: str, value: str | None, kinds: Sequence[str], takers: Sequence[str]) -> str | None:
    """The kind of the one source that an option is for."""
    found = [kind for kind in kinds if kind in takers]
    if value and len(found) != 1:
        raise InputError(f"{option} is for one source of {' or '.join(takers)}, and {len(found)} were given.")
    return found[0] if value else None
