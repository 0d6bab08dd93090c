"""The data sets that a user names for a flow, in the flat form of its options."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from glve_cedt.components.data.data_source import KINDS, WITH_REPORTS_APART, WITHOUT_REPORTS, DataSource
from glve_cedt.components.data.records import WITH_OWN_TABLE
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
        texts = {name: " ".join(value) if isinstance(value, list) else value for name, value in vars(self).items()}
        return ", ".join(f"{name} = {texts[name]}" for name, value in vars(self).items() if value)

    def each(self) -> list[DataSource]:
        """Return the sources in the order of KINDS, each with the options that apply to it."""
        named = self._named()
        kinds = [kind for kind, _ in named]
        if kinds.count("chestxray14") > 1:
            raise InputError("ChestX-ray14 was given twice. Name the one folder that holds all of its parts.")
        split_kind = _kind_for("--split", self.split, kinds, ("iu-xray",) if "iu-xray" in kinds else WITH_OWN_TABLE)
        splits = {split_kind: self.split, "chestxray14": self.chestxray14_split}
        reports_kind = _kind_for("--reports", self.reports, kinds, WITH_REPORTS_APART)
        with_tables = [address for kind, address in named if kind in WITH_OWN_TABLE]
        if self.columns and not with_tables:
            raise InputError(f"--column is for the tables of {' and '.join(WITH_OWN_TABLE)}, and none was given.")
        numberings = self._numberings(with_tables)
        return [
            DataSource(
                kind,
                address,
                split=splits.get(kind),
                reports=self.reports if kind == reports_kind else None,
                columns=tuple(self.columns or ()) if kind in WITH_OWN_TABLE else (),
                shares_columns=len(with_tables) > 1,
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
        """Return the local paths that don't exist on this machine."""
        paths = [address for _, address in self._named()] + [self.split, self.reports]
        return [path for path in paths if path and is_missing(path)]

    def absolute(self) -> "Sources":
        """Return a copy with absolute paths, for a process that starts in another folder."""
        paths = {name: absolute(getattr(self, name)) for name in PATHS if getattr(self, name)}
        data = [f"{kind}={absolute(address)}" for kind, address in map(_kind_and_address, self.data or ())]
        numberings = map(_name_and_address, self.numbering or ())
        numbering = [f"{name}={address}" if address else name for name, address in numberings]
        return replace(self, data=data or None, numbering=numbering or None, **paths)  # type: ignore[arg-type]

    def _numberings(self, addresses: Sequence[str]) -> dict[str, str]:
        """Map addresses to the names of their patient numberings. A bare NAME is allowed if there is one address."""
        numberings = {}
        for text in self.numbering or ():
            name, address = _name_and_address(text)
            meant = [source for source in addresses if not address or source == address]
            if not name or len(meant) != 1:
                raise InputError(
                    f"--numbering {text}: write it as NAME=SRC, where SRC is a table or a DICOM folder of yours."
                )
            numberings[meant[0]] = name
        return numberings

    def _named(self) -> list[tuple[str, str]]:
        """Return each source's kind and absolute address, without duplicates."""
        short = {"iu-xray": self.iu_xray, "chestxray14": self.chestxray14, "studies": self.studies}
        named = [(kind, address) for kind, address in short.items() if address]
        named += map(_kind_and_address, self.data or ())
        distinct = {(kind, absolute(address)) for kind, address in named}
        return sorted(distinct, key=lambda source: (KINDS.index(source[0]), source[1]))


def _kind_and_address(text: str) -> tuple[str, str]:
    kind, _, address = text.partition("=")
    if not address.strip():
        raise InputError(f"--data {text}: write it as KIND=SRC, where KIND is one of {', '.join(KINDS)}.")
    return one_of(kind, KINDS, "data set"), address.strip()


def _name_and_address(text: str) -> tuple[str, str]:
    name, _, address = text.partition("=")
    address = address.strip()
    return name.strip().casefold(), absolute(address) if address else ""


def _kind_for(option: str, value: str | None, kinds: Sequence[str], allowed: Sequence[str]) -> str | None:
    """Return the kind of the one source that an option applies to, or None if the option was not given."""
    found = [kind for kind in kinds if kind in allowed]
    if value and len(found) != 1:
        raise InputError(f"{option} is for one source of {' or '.join(allowed)}, and {len(found)} were given.")
    return found[0] if value else None
