"""What a user asks of a flow. Users give it as flat options or parameters, and the code passes it on as one value."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

from glve_cedt.components.data.data_source import KINDS, WITH_REPORTS_APART, WITHOUT_REPORTS, DataSource
from glve_cedt.components.data.records import WITH_OWN_TABLE
from glve_cedt.infra.errors import InputError, one_of
from glve_cedt.infra.storage.files import absolute, is_missing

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


@dataclass(frozen=True)
class Request:
    sources: Sources = field(default_factory=Sources)
    preset: str | None = None
    variant: str | None = None
    seeds: list[int] | int | str | None = None  # Prefect turns `-p seeds=...` into [0, 1], 0 or "0,1"
    config: str | None = None
    overrides: list[str] | None = None
    fresh: list[str] | None = None
    promote: bool = False
    hours: float | None = None
    name: str | None = None
    tags: list[str] | None = None
    deployed_overrides: list[str] | None = None  # Prefect replaces a parameter whole, so a deployment's are kept apart

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> "Request":
        """From flat arguments, such as a flow's `locals()`. Those that are no part of a request are ignored."""
        sources = Sources(**{name: value for name, value in arguments.items() if name in SOURCES})
        others = {name: value for name, value in arguments.items() if name in FIELDS and name not in SOURCES}
        return cls(sources, **others).with_deployed_overrides()

    def with_deployed_overrides(self) -> "Request":
        """A run's own settings file and overrides add to its deployment's, and win over them."""
        if not self.deployed_overrides:
            return self
        from glve_cedt.infra.settings_loading import as_overrides, read_changes  # pydantic is slow to import

        changes = read_changes(None, self.deployed_overrides) | self.changes()
        return replace(self, config=None, overrides=as_overrides(changes), deployed_overrides=None)

    def changes(self) -> dict[str, Any]:
        """The settings that its file and its overrides give."""
        from glve_cedt.infra.settings_loading import read_changes

        return read_changes(self.config, self.overrides or ())

    def overriding(self, *overrides: str) -> "Request":
        return replace(self, overrides=[*(self.overrides or ()), *overrides])

    def arguments_for(self, function: Callable[..., Any]) -> dict[str, Any]:
        """The values of those flat parameters that `function` has."""
        values = asdict(self.sources) | asdict(self)
        return {name: values[name] for name in inspect.signature(function).parameters if name in FIELDS}


SOURCES = tuple(source.name for source in fields(Sources))
FIELDS = {flat.name: flat for flat in (*fields(Sources), *fields(Request)) if flat.name != "sources"}


A_MODEL = "An alias, a version, or an exported folder."
DESCRIPTIONS = {
    "iu_xray": "IU X-ray: a folder, an archive, or an s3:// URI of either.",
    "chestxray14": "ChestX-ray14, for pretraining and the reader.",
    "studies": "A table of your own studies.",
    "split": "A file with the studies' split, such as R2Gen's annotation.json.",
    "chestxray14_split": "`official` takes NIH's lists, and not the 7:1:2 patient split.",
    "data": f"Data sets, each as KIND=SRC. The kinds are {', '.join(KINDS)}.",
    "columns": "Headers of your own table, each as NAME=HEADER, such as patient=MRN.",
    "reports": "The reports, where they lie apart from the images: those of mimic-cxr, or a table for DICOM studies.",
    "numbering": "Names for sources' patient ids, each as NAME or NAME=SRC, so that they match no other source's.",
    "preset": "The size: tiny, cpu or paper. Default: paper with CUDA, else cpu.",
    "variant": "guided (the default), glve-cedt, r2gen, glve, glve-unpretrained, cedt, gove or love.",
    "seeds": "A model is trained for each seed, as in 0,1,2.",
    "config": "A file of settings, in YAML.",
    "overrides": "Changes to the settings, each as KEY=VALUE.",
    "fresh": "Steps to run again, such as pretrain, finetune, calibrate, train, generate or score.",
    "promote": "Put the new model through the gate.",
    "hours": "Scale the amount of training, so that the run takes about this long here.",
    "name": "The run's name in MLflow and Prefect, by which `glve compare` finds it.",
    "tags": "Tags for the run in MLflow, each as KEY=VALUE.",
    "deployed_overrides": "The deployment's own settings. `config` and `overrides` are applied on top of them.",
}
MONITOR = {
    "reports": "A table of signed reports or labels, by accession number or id.",
    "by": "The groups of the signed studies: month, year, station, sex, age or projection. Default: month,station.",
    "reset_baseline": "Make the newest studies the baseline.",
}
VARIANTS = "The paper's variants to train. Default: all seven."
SWEEP = {
    "tries": "Settings to try, each as KEY=A,B,C or as a range KEY=LOW:HIGH.",
    "trials": "How many trials to sample. Default: the whole grid, or 12 with a range.",
    "metric": "What ranks the trials, such as mean_auroc, clinical_micro_f1 or bleu_4. Default: by the settings.",
}


def listed(names: Sequence[str] | str | None) -> list[str]:
    """Names may come as a list, with commas between them, or both."""
    typed = names if isinstance(names, str) else ",".join(names or ())
    return [name.strip() for name in typed.split(",") if name.strip()]
