"""One real `glve serve` answers every test here, over HTTP and through a browser."""

import io
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from itertools import product
from threading import Barrier
from urllib.parse import urlsplit

import numpy as np
import pytest
import requests
from fixtures.pages import assert_opens_with
from playwright.sync_api import expect
from pydicom.dataset import Dataset
from pydicom.uid import SecondaryCaptureImageStorage

import glve_cedt
from glve_cedt.components.data.datasets.demo import PHANTOM_FINDINGS, draw_phantom
from glve_cedt.components.serving.server import MAX_REQUEST_BYTES

pytestmark = pytest.mark.server

MARKUP = "<img src=x onerror=alert(1)> {{ 7 * 7 }}"
MULTIPART = {"Content-Type": "multipart/form-data; boundary=b"}
DROP = """([selector, files]) => {
    const dataTransfer = new DataTransfer();
    for (const [name, bytes] of files) dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
    document.querySelector(selector).dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""


def phantom(view, *findings, size=128, seed=703):
    return draw_phantom(np.random.default_rng(seed), findings, view, size)


def png(view, *findings, seed=703):
    file = io.BytesIO()
    phantom(view, *findings, seed=seed).save(file, "PNG")
    return file.getvalue()


def dicom(image, **fields):
    file, data = io.BytesIO(), Dataset()
    data.update(fields)
    data.PatientName, data.SOPClassUID = "Private^Name", SecondaryCaptureImageStorage
    data.set_pixel_data(255 - np.asarray(image), "MONOCHROME1", 8)
    data.save_as(file, enforce_file_format=True)
    return file.getvalue()


def part(field):
    return f'--b\r\nContent-Disposition: form-data; name="{field}"; filename="private.png"\r\n\r\n'.encode()


def post(url, **options):
    return requests.post(f"{url}/predict", proxies={"http": ""}, timeout=300, **options)


FRONTAL, LATERAL = png("frontal", "cardiomegaly"), png("lateral", "cardiomegaly")


@pytest.fixture(scope="module")
def model(small_model, tmp_path_factory):
    return shutil.copytree(small_model.exported, tmp_path_factory.mktemp("model") / MARKUP)


@pytest.fixture(scope="module")
def predictor(model):
    return glve_cedt.load(model)


@pytest.fixture(scope="module")
def url(model, tmp_path_factory):
    """The server can write no large file. It must stop in spite of a stalled upload, having logged and kept nothing."""

    def restrict():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**19, 2**19))
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a background job inherits it as ignored

    home = tmp_path_factory.mktemp("server")
    command = [sys.executable, "-B", "-m", "glve_cedt", "serve", "--model", model, "--port", "0"]
    with subprocess.Popen(
        command, cwd=home, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, preexec_fn=restrict
    ) as server:
        try:
            url = next(found[0] for line in server.stdout if (found := re.search(r"http://127\.0\.0\.1:\d+", line)))
            stalled = HTTPConnection(urlsplit(url).netloc, timeout=60)
            stalled.request("POST", "/predict", part("frontal"), MULTIPART | {"Content-Length": "5000"})
            yield url
            requests.get(f"{url}/health", proxies={"http": ""})
            os.kill(server.pid, signal.SIGINT)
            assert re.fullmatch(r".*Cancel 1 running task.*\n", server.communicate(timeout=60)[0])
            assert server.returncode == 0
            assert list(home.iterdir()) == []
        finally:
            server.kill()


def test_health_names_the_version(url, predictor):
    health = requests.get(f"{url}/health", proxies={"http": ""}).json()
    assert health == {"status": "ok", "model": predictor.name, "synthetic": True}


@pytest.mark.parametrize("images", [(FRONTAL, LATERAL), (LATERAL, FRONTAL), (FRONTAL,)], ids=["both", "swapped", "one"])
def test_the_answer_is_that_of_the_python_interface(url, predictor, images):
    files = dict(zip(("image1", "image2"), images, strict=False))
    answer, prediction = post(url, files=files).json(), predictor.read(*images)

    assert (answer["report"], answer["findings"], answer["model"]) == (
        prediction.report,
        prediction.findings,
        predictor.name,
    )
    assert [view["crop"] for view in answer["views"]] == [list(seen.crop) for seen in prediction.views]
    assert files[answer["views"][0]["source"]] == FRONTAL
    assert answer["warnings"] == [] and answer["assessment"] == prediction.assessment


def test_a_request_may_choose_the_style_and_turn_the_input_check_off(url, predictor):
    conventional = post(url, params={"style": "conventional"}, files={"frontal": FRONTAL}).json()
    assert conventional["report"] == predictor.with_options("conventional").report(FRONTAL) != predictor.report(FRONTAL)
    assert post(url, params={"style": "terse"}, files={"frontal": FRONTAL}).status_code == 422
    blank = {"frontal": dicom(np.zeros((64, 64), np.uint8))}
    refused = post(url, files=blank)
    assert refused.status_code == 422 and "failed the input check" in refused.json()["detail"]
    assert post(url, params={"input_check": False}, files=blank).ok


def test_files_of_two_patients_are_refused(url):
    files = {view: dicom(phantom(view), PatientID=f"of the {view}") for view in ("frontal", "lateral")}
    refused = post(url, files=files)
    assert refused.status_code == 422 and "different patients" in refused.json()["detail"]


def test_files_of_two_studies_are_refused(url):
    files = {
        view: dicom(phantom(view), StudyInstanceUID=f"1.2.{len(view)}{view == 'frontal':d}")
        for view in ("frontal", "lateral")
    }
    assert "different studies" in post(url, files=files).json()["detail"]


def test_eight_clients_at_once_get_their_own_reports(url, predictor):
    cases = [np.compress(chosen, PHANTOM_FINDINGS) for chosen in product((0, 1), repeat=3)]
    studies = [{view: png(view, *findings) for view in ("frontal", "lateral")} for findings in cases]
    expected = [predictor.report(*study.values()) for study in studies]
    start = Barrier(8)

    def client(study):
        start.wait()
        return [post(url, files=study).json()["report"] for _ in range(2)]

    assert len(set(expected)) >= 6  # or answers could be mixed up unseen
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(client, studies)) == [[report, report] for report in expected]


def test_an_unread_image_is_said(url):
    answer = post(url, files={"image1": png("frontal"), "frontal": FRONTAL}).json()
    assert [view["source"] for view in answer["views"]] == ["frontal"]
    assert answer["warnings"] == ["Both images look like frontal views, so only the first was read."]


@pytest.mark.parametrize(
    ("files", "warnings"),
    [
        ({"lateral": LATERAL}, 0),
        ({"lateral": FRONTAL}, 1),
        ({"image1": dicom(phantom("frontal"), ViewPosition="LL")}, 1),
    ],
)
def test_a_field_or_a_header_states_the_view(url, files, warnings):
    answer = post(url, files=files).json()
    assert ([view["view"] for view in answer["views"]], len(answer["warnings"])) == (["lateral"], warnings)


def test_a_large_dicom_file_is_read_without_the_disk(url, predictor):
    image = phantom("frontal", "pleural_effusion", size=1200)
    answer = post(url, files={"frontal": dicom(image)})
    assert answer.json()["report"] == predictor.report(image)
    assert "Private" not in answer.text


@pytest.mark.parametrize(
    ("request_", "status", "cause"),
    [
        ({"files": {"frontal": b"private text"}}, 422, "The frontal file is not an image"),
        ({"files": {"frontal": FRONTAL, "lateral": LATERAL[:500]}}, 422, "The lateral file is damaged"),
        ({"files": {"frontal": FRONTAL, "lateral": b""}}, 422, "The lateral file is not an image"),
        ({"files": {"frontal": (None, "")}}, 422, "no image"),
        ({"files": {"frontal": FRONTAL, "lateral": LATERAL, "image1": FRONTAL}}, 422, "3 were given"),
        ({"files": {"frontal": FRONTAL, "Lateral": LATERAL}}, 422, "unknown or repeated field"),
        ({"files": [("frontal", FRONTAL), ("frontal", LATERAL)]}, 422, "unknown or repeated field"),
        ({"files": {"frontal": (None, "private.png")}}, 422, "holds text and not a file"),
        ({"json": {"frontal": "private.png"}}, 415, "not multipart"),
        ({"data": b"private", "headers": MULTIPART}, 400, "Invalid multipart"),
        ({"data": part("frontal") + FRONTAL + b"\r\n" + part("lateral"), "headers": MULTIPART}, 400, "cut short"),
        ({"files": {"frontal": FRONTAL}, "headers": {"Host": "other.example"}}, 400, "Invalid host"),
    ],
)
def test_a_bad_request_is_told_the_cause(url, request_, status, cause):
    answer = post(url, **request_)
    assert answer.status_code == status
    assert cause in answer.text
    assert "private" not in answer.text


@pytest.mark.parametrize("chunked", [False, True])
def test_an_oversized_body_is_refused_before_its_end(url, chunked):
    connection = HTTPConnection(urlsplit(url).netloc, timeout=60)
    length = {"Transfer-Encoding": "chunked"} if chunked else {"Content-Length": str(MAX_REQUEST_BYTES + 1)}
    connection.request("POST", "/predict", headers=MULTIPART | length)
    for chunk in [part("frontal"), *[bytes(2**20)] * (MAX_REQUEST_BYTES // 2**20)] if chunked else []:
        connection.send(b"%x\r\n%s\r\n" % (len(chunk), chunk))
    answer = connection.getresponse()
    assert answer.status == 413
    assert b"limit of 100 MB" in answer.read()
    connection.close()


def test_a_client_that_leaves_does_no_harm(url):
    connection = HTTPConnection(urlsplit(url).netloc)
    connection.request("POST", "/predict", part("frontal"), MULTIPART | {"Content-Length": "5000"})
    connection.close()
    assert post(url, files={"frontal": FRONTAL}).ok


def test_a_busy_port_is_one_message(url, glve, tmp_path):
    port = urlsplit(url).port
    assert f"Can't listen on port {port}" in glve("serve", "--port", port, home=tmp_path, status=2).stderr


@pytest.fixture
def page(browser, url):
    page, addresses, errors = browser.new_page(), [], []
    page.on("request", lambda request: addresses.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("filechooser", lambda _: None)  # listening starts late otherwise, and can miss a key press
    page.goto(url)
    yield page
    page.close()
    assert [address for address in addresses if not address.startswith((url, "data:"))] == []
    assert errors == []


def shown_report(page):
    page.locator("#result").wait_for()
    return "\n".join(page.locator("#report p").all_inner_texts())


def files_read(page):
    shown_report(page)
    return [re.search(r"\((.*)\)", caption)[1] for caption in page.locator("#views figcaption").all_inner_texts()]


def choose(page, view, name, image):
    page.set_input_files(f"#{view}", {"name": name, "mimeType": "image/png", "buffer": image})


def write(page):
    page.get_by_role("button", name="Write the report").click()


def test_the_page_works_by_keyboard_and_shows_report_findings_and_crop(page, predictor):
    assert page.inner_text("#model") == predictor.name
    assert "For research only" in page.inner_text("header")
    assert "Synthetic model" in page.inner_text("header")
    page.keyboard.press("Tab")
    with page.expect_file_chooser() as chooser:
        page.keyboard.press("Space")
    file = dicom(phantom("frontal", "cardiomegaly"))
    chooser.value.set_files({"name": MARKUP, "mimeType": "application/dicom", "buffer": file})
    for key in ("Tab", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)

    prediction = predictor.read(FRONTAL)
    assert shown_report(page) == prediction.report
    assert page.locator("#present th").all_inner_texts() == ["Cardiomegaly"] and "75 to 90 %" in page.inner_text(
        "#cautions"
    )
    assert files_read(page) == [MARKUP] and "the model looks" in page.inner_text("#views figcaption")
    image, box = (page.locator(selector).bounding_box() for selector in ("#views img", ".box"))
    left, top = (box["x"] - image["x"]) / image["width"], (box["y"] - image["y"]) / image["height"]
    drawn = (left, top, left + box["width"] / image["width"], top + box["height"] / image["height"])
    assert drawn == pytest.approx(prediction.views[0].crop, abs=0.01)


def test_dropped_files_on_a_narrow_page(page, predictor):
    page.set_viewport_size({"width": 360, "height": 700})
    page.evaluate(DROP, ["body", [["side.png", list(LATERAL)], ["front.png", list(FRONTAL)]]])
    write(page)
    assert shown_report(page) == predictor.report(FRONTAL, LATERAL)
    assert files_read(page) == ["front.png", "side.png"]
    assert page.evaluate("document.documentElement.scrollWidth") == 360

    for notice in ("not a medical device", "Synthetic model"):
        expect(page.locator("#result").get_by_text(notice)).to_be_in_viewport()


@pytest.mark.parametrize("way", ["choose", "body", "[for=frontal]"])
@pytest.mark.parametrize("first", [[FRONTAL], [FRONTAL, LATERAL]], ids=["one", "two"])
def test_a_second_study_starts_clean(page, predictor, first, way):
    page.evaluate(DROP, ["body", [["first.png", list(image)] for image in first]])
    write(page)
    shown_report(page)
    if way == "choose":
        page.set_input_files("#frontal", {"name": "second.png", "mimeType": "image/png", "buffer": png("frontal")})
    else:
        page.evaluate(DROP, [way, [["second.png", list(png("frontal"))]]])
    expect(page.locator("#result")).to_be_hidden()
    write(page)
    assert shown_report(page) == predictor.report(png("frontal"))
    assert files_read(page) == ["second.png"] and "Cardiomegaly" not in page.locator("#present th").all_inner_texts()


def test_a_later_lateral_joins_its_frontal_only_when_asked_and_new_study_clears_both(page):
    choose(page, "frontal", "front.png", FRONTAL)
    write(page)
    shown_report(page)
    choose(page, "lateral", "side.png", LATERAL)
    write(page)
    assert files_read(page) == ["side.png"]
    choose(page, "frontal", "front.png", FRONTAL)
    assert "a new study, without side.png" in page.inner_text("#left-out")
    page.click("#join")
    write(page)
    assert files_read(page) == ["front.png", "side.png"] and not page.is_visible("#left-out")
    page.get_by_role("button", name="New study").click()
    assert not page.is_visible("#result") and ".png" not in page.inner_text("form")


def test_a_refusal_has_a_way_out_and_its_lateral_is_not_read_with_the_next_frontal(page):
    def send_a_blank():
        choose(page, "frontal", "blank.dcm", dicom(np.zeros((64, 64), np.uint8)))
        choose(page, "lateral", "side.png", LATERAL)
        write(page)
        expect(page.locator("#error")).to_contain_text("failed the input check", timeout=30_000)

    send_a_blank()
    assert "input_check" not in page.inner_text("#error")
    page.click("#anyway")
    assert files_read(page) == ["blank.dcm", "side.png"] and "Don't trust" in page.inner_text("#warnings")
    send_a_blank()  # the check is on again for the next study
    choose(page, "frontal", "next.png", FRONTAL)
    write(page)
    assert files_read(page) == ["next.png"]


def test_what_is_copied_downloaded_and_printed_has_the_warnings(page, predictor):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    choose(page, "lateral", "front.png", FRONTAL)
    write(page)
    report, warning = shown_report(page), page.inner_text("#warnings")
    page.click("#copy")
    expect(page.locator("#copied")).to_contain_text("Copied")
    with page.expect_download() as download:
        page.click("#download")
    text = download.value.path().read_text(encoding="utf-8")
    assert text == page.evaluate("navigator.clipboard.readText()")
    parts = [
        report,
        warning,
        "not a medical device",
        "Synthetic",
        predictor.name,
        "front.png (lateral)",
        "Pneumothorax",
    ]
    parts += ["hold only for studies like", page.inner_text("#knows")]
    assert warning and [part for part in parts if part not in text] == []
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    page.emulate_media(media="print")
    printed = re.sub(r"\n+", "\n", page.inner_text("body"))
    assert [part for part in parts if part not in printed] == [] and not page.is_visible("form")


def test_the_first_screens_say_whom_the_model_knows_and_hold_the_whole_draft(page, predictor):
    assert_opens_with(page, "The model knows chest X-rays like those of iu-xray", "Write the report")
    lines = predictor.report(FRONTAL).splitlines()
    for width, height in ((1280, 720), (390, 844)):
        page.set_viewport_size({"width": width, "height": height})
        choose(page, "frontal", "front.png", FRONTAL)
        write(page)
        assert shown_report(page).splitlines() == lines
        expect(page.locator("#report")).to_be_in_viewport(ratio=1)
    assert "[Check for pneumothorax.]" in page.locator("#report mark").all_inner_texts()
    assert not re.search("reader|writer", page.text_content("main"), re.IGNORECASE)


def test_an_unread_film_has_a_way_on(page):
    file = io.BytesIO()
    phantom("frontal", "cardiomegaly").rotate(180).save(file, "PNG")
    for width, height in ((1280, 720), (390, 844)):
        page.set_viewport_size({"width": width, "height": height})
        choose(page, "frontal", "turned.png", file.getvalue())
        write(page)
        assert "The study was not read" in shown_report(page) and "%" not in page.text_content("#assessment")
        expect(page.locator("#way-on")).to_be_in_viewport(ratio=1)
    page.get_by_role("button", name="Read it anyway").click()
    expect(page.locator("#report")).to_contain_text("Lungs:", timeout=30_000)
    assert "Don't trust" in page.inner_text("#warnings") and not page.is_visible("#way-on")


@pytest.fixture(scope="module")
def with_a_nodule(predictor):
    """The small model finds lung lesions, but calls only some of them nodules."""
    images = (png("frontal", "lung_lesion", seed=seed) for seed in range(50))
    return next(image for image in images if "nodule" in predictor.read(image).findings)


def test_the_page_gives_one_account_with_a_map_beside_each_stated_finding(page, predictor, with_a_nodule):
    page.set_viewport_size({"width": 390, "height": 800})
    image = with_a_nodule
    page.evaluate(DROP, ["body", [["front.png", list(image)]]])
    write(page)
    impression, prediction = shown_report(page).splitlines()[-2], predictor.read(image)
    row = page.locator("#present tr, #possible tr", has_text="Pulmonary nodule").first
    assert "pulmonary nodule" in impression.lower() and page.locator("#map").count() == 1
    assert row.locator("meter").evaluate("meter => meter.value") == prediction.assessment["nodule"]["probability"]
    place, below = row.bounding_box(), page.locator("#map").bounding_box()
    assert below["y"] == pytest.approx(place["y"] + place["height"], abs=2)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert page.locator("#absent button, #indeterminate button, #not_assessed button").count() == 0
    assert not page.locator("#not_assessed").get_by_text("Pneumothorax").is_visible()
    page.click("#not_assessed summary")
    assert page.locator("#not_assessed").get_by_text("Pneumothorax").is_visible()
    page.select_option("#style", "conventional")
    expect(page.locator("#report")).to_have_text(predictor.with_options("conventional").report(image))
    assert "imitates the training reports" in page.inner_text("#cautions")


def test_a_map_is_coloured_as_strongly_as_its_finding_is_probable(page, url, with_a_nodule):
    answer = post(url, params={"previews": True}, files={"frontal": with_a_nodule}).json()
    page.route("**/predict?*", lambda route: route.fulfill(json=answer))
    choose(page, "frontal", "front.png", FRONTAL)
    opacities = []
    for probability in (0.3, 0.9):
        for row in (row for group in answer["account"]["groups"] for row in group["rows"]):
            row["probability"] = probability
        write(page)
        shown_report(page)
        pixels = page.locator("#heat").evaluate("heat => [...heat.getContext('2d').getImageData(0, 0, 9, 9).data]")
        opacities.append(max(pixels[3::4]))
    assert opacities[1] == pytest.approx(3 * opacities[0], rel=0.05)


@pytest.mark.parametrize("place", ["body", "[for=lateral]"])
def test_the_page_reads_a_lateral_alone(page, place):
    page.evaluate(DROP, [place, [["side.png", list(LATERAL)]]])
    write(page)
    shown_report(page)
    assert files_read(page) == ["side.png"] and page.inner_text("#views figcaption").startswith("Lateral")
    assert "side.png" in page.inner_text("[for=lateral]") and page.inner_text("#warnings") == ""


def test_the_page_shows_an_image_that_has_no_crop(page, url):
    answer = post(url, params={"previews": True}, files={"image1": FRONTAL}).json()
    answer["views"][0]["crop"] = None  # as from a variant without a local CNN
    page.route("**/predict?*", lambda route: route.fulfill(json=answer))
    page.evaluate(DROP, ["body", [["front.png", list(FRONTAL)]]])
    write(page)
    assert shown_report(page) == answer["report"]
    assert [page.is_visible(selector) for selector in ("#views img", ".box", "#views canvas")] == [True, False, False]


def test_the_page_says_what_is_wrong(page):
    write(page)
    assert page.inner_text("#error") == "Add an image first."
    page.evaluate(DROP, ["body", [["notes.txt", list(b"text")]]])
    write(page)
    expect(page.locator("#error")).to_contain_text("file is not an image", timeout=30_000)
    page.get_by_label("Remove the frontal image").click()
    assert page.inner_text("#error") == ""
    assert "notes.txt" not in page.inner_text("form")
