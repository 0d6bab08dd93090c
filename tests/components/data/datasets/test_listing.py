import io
import shutil
import tarfile
import zipfile

import pytest

from glve_cedt.components.data.datasets import listing
from glve_cedt.components.data.datasets.listing import open_source
from glve_cedt.infra.errors import InputError


def pack(path, members):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in members.items():
                archive.writestr(name, content)
        return path
    with tarfile.open(path, "w:gz") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


@pytest.mark.parametrize("name", ["a.zip", "a.tgz"])
def test_no_member_is_written_outside_its_folder(tmp_path, workspace, name):
    for member in ("../../../../escaped", "..\\escaped", str(tmp_path / "escaped")):
        with pytest.raises(InputError, match="points outside"):
            listing.unpack(pack(tmp_path / name, {member: b"x"}), workspace)
    assert not list(tmp_path.rglob("escaped"))


def test_links_are_not_unpacked(tmp_path, workspace):
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        link = tarfile.TarInfo("door")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
        archive.addfile(link)
        archive.addfile(tarfile.TarInfo("door/file"))
    assert (listing.unpack(tmp_path / "a.tar", workspace) / "door" / "file").exists()
    assert not (tmp_path / "file").exists()


@pytest.mark.parametrize("name", ["a.zip", "a.tgz"])
def test_a_bomb_is_refused_and_leaves_nothing(tmp_path, workspace, monkeypatch, name):
    monkeypatch.setattr(listing, "ALWAYS_ALLOWED_BYTES", 2**20)
    bomb = pack(tmp_path / name, {"zeros": bytes(2**21)})
    for archive in (bomb, pack(tmp_path / "outer.zip", {name: bomb.read_bytes()})):
        with pytest.raises(InputError, match="more than the limit"):
            listing.unpack(archive, workspace)
    assert not list(workspace.cache.rglob("zeros"))


@pytest.mark.parametrize("form", ["zip", "gztar"])
@pytest.mark.parametrize("kept", [0, 0.5, 0.999])
def test_a_cut_off_archive_is_named(iu, tmp_path, workspace, form, kept):
    archive = tmp_path / shutil.make_archive(tmp_path / "cut", form, iu)
    archive.write_bytes(archive.read_bytes()[: int(archive.stat().st_size * kept)])
    with pytest.raises(InputError, match=r"cut\..* is damaged"):
        open_source(str(archive), workspace)


def test_an_archive_beside_its_files_is_unpacked_only_when_one_is_missing(iu, workspace):
    files = open_source(str(iu), workspace).files
    shutil.make_archive(iu / "NLMCXR_png", "gztar", iu, "NLMCXR_png")
    assert open_source(str(iu), workspace).files == files
    lost = next((iu / "NLMCXR_png").iterdir())
    lost.unlink()
    assert lost.name in {path.name for path in open_source(str(iu), workspace).files}


def test_a_loop_of_links_is_walked_once(iu, workspace):
    files = open_source(str(iu), workspace).files
    (iu / "NLMCXR_png" / "loop").symlink_to(iu)
    assert open_source(str(iu), workspace).files == files
