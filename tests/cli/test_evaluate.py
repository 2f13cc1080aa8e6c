import json
import re
from base64 import b64decode
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

from tests.dataset_files import read_points, write_points, write_synthetic_images
from tests.io.dicom_files import IDENTITY, write_dicom
from tests.synthetic import make_synthetic_image


def test_evaluate_matches_errors_of_predict(run, data, model, tmp_path):
    ground_truth = write_synthetic_images(tmp_path / "test", range(100, 105))
    run("predict", model, "test", "-o", "predicted.csv")
    predicted = read_points(Path("predicted.csv"))
    errors = np.array(
        [np.hypot(*(predicted[name] - ground_truth[name]).T) for name in ground_truth]
    )
    widths = np.array([[np.hypot(*(points[0] - points[4]))] for points in ground_truth.values()])
    for arguments in ([data, "--test", "test"], ["test", "--model", model]):
        document = json.loads(run("evaluate", *arguments, "--pixel-size", 4, "--json").out)
        (result,) = document["methods"]
        assert document["unit"] == "mm"
        assert result["overall"]["mean"] == pytest.approx(4 * errors.mean(), abs=1e-3)
        assert result["overall"]["within"]["2"] == pytest.approx(np.mean(4 * errors <= 2))
        assert result["m_e"] == pytest.approx(100 * np.mean(errors / widths), abs=1e-3)
        for part, name, selection in (("outlines", "rim", slice(8)), ("landmarks", "big_spot", 8)):
            assert result[part][name]["mean"] == pytest.approx(
                4 * errors[:, selection].mean(), abs=1e-3
            )


def test_evaluate_combines_methods_and_settings_files(run, data):
    Path("small.toml").write_text("patch_size = 0.8")
    Path("large.toml").write_text("patch_size = 1.5")
    files = ["--settings", "small.toml", "--settings", "large.toml"]
    methods = ["--method", "sos", "--method", "mr-asm"]
    outcome = run("evaluate", data, *methods, *files, "--seed", 2, "--folds", 2, "--json")
    assert [
        (method["name"], method["settings"]["patch_size"], method["settings"]["seed"])
        for method in json.loads(outcome.out)["methods"]
    ] == [
        ("sos, small (patch size: 0.8, seed: 2)", 0.8, 2),
        ("mr-asm, small (patch size: 0.8, seed: 2)", 0.8, 2),
        ("sos, large (patch size: 1.5, seed: 2)", 1.5, 2),
        ("mr-asm, large (patch size: 1.5, seed: 2)", 1.5, 2),
    ]


def test_evaluate_takes_groups_from_column_or_pattern(run, tmp_path):
    write_synthetic_images(tmp_path / "visits", [10, 11, 20, 21, 30])
    assert "in 3 groups" in run("evaluate", "visits", "--group-by", r"^0(\d)").out
    header, *rows = Path("visits/landmarks.csv").read_text().splitlines()
    lines = [f"{header},group", *(f"{row},visit {row[2]}" for row in rows)]
    Path("visits/landmarks.csv").write_text("\n".join(lines))
    assert "2-fold cross-validation of 5 images in 2 groups" in run("evaluate", "visits").out


def test_evaluate_applies_a_settings_file_only_to_its_method(run, data):
    Path("sos.toml").write_text('method = "sos"\npatch_size = 0.8\nreach = 5')
    arguments = ["evaluate", data, "--settings", "sos.toml", "--method", "mr-asm", "--folds", 2]
    results = json.loads(run(*arguments, "--method", "sos", "--json").out)["methods"]
    assert [(result["name"], result["settings"]["patch_size"]) for result in results] == [
        ("mr-asm", 1),
        ("sos (patch size: 0.8, reach: 5)", 0.8),
    ]
    run(*arguments).assert_refused("sos.toml", "settings of sos", "mr-asm")


def test_evaluate_scores_a_model_only_on_images_that_it_was_not_trained_on(run, data, model):
    run("evaluate", data, "--model", model).assert_refused("10 test images", "trained on")
    run("train", data, "-o", "few.clm", "--first", 3)
    outcome = run("evaluate", data, "--model", "few.clm", "--first", 2, "--json")
    (result,) = json.loads(outcome.out)["methods"]
    assert [image["image"] for image in result["images"]] == ["003.png", "004.png"]
    assert "Left out 3 test images" in result["protocol"]


@pytest.mark.parametrize(
    ("arguments", "expected_texts"),
    [
        (["--group-by", "("], ["regular expression"]),
        (["--group-by", "patient"], ["000.png", "patient"]),
        (["--group-by", "png"], ["one group"]),
        (["--first", 1], ["two"]),
        (["--errors-in", "mm"], ["000.png", "--pixel-size"]),
        (["--unscored", "nose"], ["nose"]),
        (["--report", "none/report.html"], ["report.html"]),
        (["--model", "m.clm", "--method", "clm"], ["trained model"]),
    ],
)
def test_evaluate_refuses_invalid_options(run, data, arguments, expected_texts):
    run("evaluate", data, *arguments).assert_refused(*expected_texts)


class HtmlPage(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_report_is_self_contained_and_escapes_names(run, tmp_path):
    write_synthetic_images(tmp_path / "odd", range(5), name="{} &amp; $x^$.png")
    labels, name = Path("odd/landmarks.csv"), r"<script>$\a$</script>"
    labels.write_text(labels.read_text().replace("big_spot", name))
    outcome = run("evaluate", "odd", "--folds", 2, "--displacement", "--report", "r.html", "--json")
    (result,) = json.loads(outcome.out)["methods"]
    worst = max(result["images"], key=lambda image: image["error"])

    page = HtmlPage(Path("r.html").read_text(encoding="utf-8"))
    assert {"script", "link", "a"}.isdisjoint(tag for tag, _ in page.tags)
    image_sources = {
        attributes["alt"]: attributes["src"] for tag, attributes in page.tags if tag == "img"
    }
    assert all(source.startswith("data:image/") for source in image_sources.values())
    assert {"Cumulative error", "Range of convergence", worst["image"]} <= image_sources.keys()
    for text in (name, worst["image"], f"{result['overall']['mean']:.2f}"):
        assert text in page.text


def test_report_describes_settings_and_highlights_changes(run, tmp_path):
    write_synthetic_images(tmp_path / "few", range(4))
    Path("s.toml").write_text("seed = 7\n[patch_sizes]\nbig_spot = 1.25\n")
    run("evaluate", "few", "--folds", 2, "--settings", "s.toml", "--report", "r.html")
    html = Path("r.html").read_text(encoding="utf-8")
    assert re.findall("<strong>(.*)</strong>", html) == ["big_spot 1.25", "7"]
    assert "The same seed gives the same model." in HtmlPage(html).text
    assert re.search(r"landmarks\s*all", HtmlPage(html).text)


def test_report_contains_no_dicom_identifiers(run):
    scans = {f"{seed}.dcm": make_synthetic_image(seed) for seed in range(4)}
    for name, (pixels, _) in scans.items():
        write_dicom(Path("scans", name), pixels)
    write_points(Path("scans/landmarks.csv"), {name: scan[1] for name, scan in scans.items()})
    outcome = run("evaluate", "scans", "--folds", 2, "--report", "r.html", "--json")
    text = Path("r.html").read_text(encoding="utf-8")
    image_sources = [
        attributes["src"].partition(",")[2]
        for tag, attributes in HtmlPage(text).tags
        if tag == "img"
    ]
    written = b"".join(
        [(text + outcome.out + outcome.err).encode(), *map(b64decode, image_sources)]
    )
    assert b"3.dcm" in written
    for value in IDENTITY.values():
        assert value.encode() in Path("scans/3.dcm").read_bytes()
        assert value.encode() not in written
