import json
import os
import shutil
import struct
import sys

import numpy as np
import PIL.Image
import pytest

import darknet2trt
from darknet2trt.storage import file_extensions
from tests.model_fixtures import DATA, SHAPES_CFG, SHAPES_IMAGE

CLASSIFIER = DATA / "cases/classifier_pj/model.cfg"


@pytest.fixture
def image_directory(tmp_path):
    for relative_path in ("a/one.jpg", "a/two [1].JPG", "b/one.jpg"):
        (tmp_path / "in" / relative_path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(SHAPES_IMAGE, tmp_path / "in" / relative_path)
    (tmp_path / "in/a/notes.txt").write_text("not an image")
    (tmp_path / "in/a/._one.jpg").write_text("left by macOS")
    return tmp_path / "in"


def parse_records(text):
    return [json.loads(line) for line in text.splitlines()]


def list_files(directory):
    return sorted(
        path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file()
    )


def test_run_prints_table_to_stdout_and_messages_to_stderr(cli):
    status, stdout, stderr = cli("run", SHAPES_CFG, SHAPES_IMAGE)
    title, heading, *rows = stdout.splitlines()
    assert (status, title) == (0, f"{SHAPES_IMAGE} (640x480)")
    assert heading.split() == ["class", "score", "left", "top", "right", "bottom"]
    assert sorted(row.split()[0] for row in rows) == ["circle"] * 2 + ["square"] + ["triangle"] * 3
    assert "runs on the CPU" in stderr
    assert "fit: letterbox" in stderr


def test_json_output_matches_api(cli):
    (record,) = parse_records(cli("run", SHAPES_CFG, SHAPES_IMAGE, "--json", "-").out)
    expected = darknet2trt.Detector(SHAPES_CFG)(darknet2trt.read_image(SHAPES_IMAGE))
    detections = record.pop("detections")
    assert record == {"source": str(SHAPES_IMAGE), "width": 640, "height": 480}
    assert list(detections[0]) == ["class_id", "name", "score", "xyxy"]
    assert [detection["class_id"] for detection in detections] == expected.class_id.tolist()
    np.testing.assert_allclose(
        [detection["xyxy"] for detection in detections], expected.xyxy, atol=1e-3
    )


def get_detections(cli, *cli_options):
    (record,) = parse_records(cli("run", SHAPES_CFG, SHAPES_IMAGE, "--json", "-", *cli_options).out)
    return record["detections"]


@pytest.mark.parametrize("arguments", [["circle, square"], ["circle", "--classes", "square"]])
def test_classes_option_filters_by_name(arguments, cli):
    class_names = sorted(
        detection["name"] for detection in get_detections(cli, "--classes", *arguments)
    )
    assert class_names == ["circle", "circle", "square"]
    assert "circle" in cli("run", SHAPES_CFG, SHAPES_IMAGE, "--classes", "cirlce").err


def test_best_class_and_agnostic_nms_remove_duplicate_boxes(cli):
    def count_duplicates(*cli_options):
        detections = get_detections(cli, "--threshold", "1e-6", *cli_options)
        return len(detections) - len({tuple(detection["xyxy"]) for detection in detections})

    assert (
        count_duplicates()
        > 0
        == count_duplicates("--best-class")
        == count_duplicates("--agnostic-nms")
    )


def test_run_and_validate_accept_positional_weights(cli, tmp_path):
    cfg_path = shutil.copy(SHAPES_CFG, tmp_path)
    stdout = cli(
        "run", cfg_path, SHAPES_CFG.with_suffix(".weights"), SHAPES_IMAGE, "--json", "-"
    ).out
    assert len(parse_records(stdout)[0]["detections"]) == 6
    assert cli("validate", cfg_path, SHAPES_CFG.with_suffix(".weights"), SHAPES_IMAGE).status == 0


def test_run_outputs_top_five_for_classifier(cli, tmp_path):
    stdout = cli("run", CLASSIFIER, SHAPES_IMAGE, "--json", "-", "--save", tmp_path).out
    scores = [classification["score"] for classification in parse_records(stdout)[0]["classes"]]
    assert scores == sorted(scores, reverse=True)
    assert (len(scores), list_files(tmp_path)) == (5, ["shapes.jpg"])
    assert cli("run", CLASSIFIER, SHAPES_IMAGE, "--yolo-labels", tmp_path).status == 2


@pytest.mark.parametrize(
    ("source", "expected_image_count"),
    [("a", 2), (".", 3), ("*/one.jpg", 2), ("**/*", 3), ("a/two [1].JPG", 1)],
)
def test_run_expands_directories_and_globs(source, expected_image_count, cli, image_directory):
    status, stdout, _ = cli("run", SHAPES_CFG, image_directory / source, "--json", "-")
    assert (status, len(parse_records(stdout))) == (0, expected_image_count)


def test_run_reads_any_file_name_and_omits_its_output_directory(cli, tmp_path):
    file_names = ["b.jpg?w=640", "cam_12.30.01", "cam_12.30.02", "older/download"]
    (tmp_path / "older").mkdir()
    for file_name in file_names:
        shutil.copy(SHAPES_IMAGE, tmp_path / file_name)
    (tmp_path / "README").write_text("Photos of shapes")
    (tmp_path / "latest").symlink_to("a" * 300)
    for _ in range(2):
        status, _, stderr = cli("run", SHAPES_CFG, tmp_path, "--save", tmp_path / "out")
        assert list_files(tmp_path / "out") == [f"{file_name}.png" for file_name in file_names]
        assert (status, "2 of the files" in stderr, "README" in stderr) == (0, True, True)


@pytest.mark.parametrize(
    ("source", "expected_texts"),
    [
        ("v4l2src ! videoconvert ! appsink", ["GStreamer", "--capture-option"]),
        ("rtspsrc location=rtsp://127.0.0.1/hunter!appsink", ["GStreamer", "URL"]),
        ("-", ["standard input", "mkfifo"]),
        ("frames/%04d.jpg", ["frames/%04d.jpg", "'frames/*.jpg'"]),
    ],
)
def test_run_names_unsupported_source_form(source, expected_texts, cli):
    status, _, stderr = cli("run", SHAPES_CFG, source)
    assert (status, "hunter" in stderr) == (2, False)
    assert all(text in stderr for text in expected_texts)


def test_run_reports_size_of_jpeg_above_pixel_limit(cli, tmp_path):
    content = bytearray(SHAPES_IMAGE.read_bytes())
    struct.pack_into(">HH", content, content.index(b"\xff\xc0") + 5, 21685, 26338)
    (path := tmp_path / "ortho.jpg").write_bytes(content)
    status, _, stderr = cli("run", SHAPES_CFG, path)
    assert (status, "26338x21685" in stderr, "268,435,456" in stderr) == (2, True, True)


def test_run_gives_distinct_outputs_to_images_with_same_name(cli, image_directory, tmp_path):
    output_directory = tmp_path / "out"
    assert (
        cli("run", SHAPES_CFG, image_directory / "**/*", "--yolo-labels", output_directory).status
        == 0
    )
    shutil.copy(SHAPES_IMAGE, image_directory / "b/one.png")
    status, _, stderr = cli(
        "run", SHAPES_CFG, image_directory / "b", "--yolo-labels", output_directory
    )
    assert (status, "one.jpg" in stderr, "one.png" in stderr, "label" in stderr) == (
        2,
        True,
        True,
        True,
    )
    assert cli("run", SHAPES_CFG, image_directory / "**/*", "--save", output_directory).status == 0
    expected = ["a/one.jpg", "a/one.txt", "b/one.jpg", "b/one.png", "b/one.txt"]
    assert [
        relative_path for relative_path in list_files(output_directory) if "one" in relative_path
    ] == expected
    annotated_image, original_image = (
        darknet2trt.read_image(path) for path in (output_directory / "b/one.png", SHAPES_IMAGE)
    )
    assert 0.01 < (annotated_image != original_image).any(2).mean() < 0.2


def test_yolo_labels_match_ground_truth_and_preserve_edited_files(cli, tmp_path):
    command = "run", SHAPES_CFG, SHAPES_IMAGE, "--yolo-labels", tmp_path
    assert cli(*command).status == cli(*command).status == 0
    labels, expected = (
        sorted(np.loadtxt(path).tolist())
        for path in (tmp_path / "shapes.txt", SHAPES_IMAGE.with_suffix(".txt"))
    )
    np.testing.assert_allclose(labels, expected, atol=0.03)
    assert (tmp_path / "classes.txt").read_text() == "circle\nsquare\ntriangle\n"
    for edited_labels in ("0 0.5 0.5 1 1\n", ""):  # an empty file marks a negative image
        (tmp_path / "shapes.txt").write_text(edited_labels)
        assert cli(*command).status == 1
        assert (tmp_path / "shapes.txt").read_text() == edited_labels


@pytest.mark.parametrize(
    ("content", "expected_status"),
    [
        (b"\xef\xbb\xbfcircle\r\nsquare\r\ntriangle\r\nstar", 0),
        (b"square\ncircle\ntriangle\n", 2),
        (b"circle\n", 2),
    ],
)
def test_yolo_labels_require_matching_class_names(content, expected_status, cli, tmp_path):
    (names_path := tmp_path / "classes.txt").write_bytes(content)
    status = cli("run", SHAPES_CFG, SHAPES_IMAGE, "--yolo-labels", tmp_path).status
    assert (status, names_path.read_bytes()) == (expected_status, content)
    assert (tmp_path / "shapes.txt").exists() == (status == 0)


def test_yolo_labels_reject_image_named_like_class_names_file(cli, tmp_path):
    image_path = shutil.copy(SHAPES_IMAGE, tmp_path / "classes.jpg")
    status, _, stderr = cli("run", SHAPES_CFG, image_path, "--yolo-labels", tmp_path)
    assert (status, "classes.jpg" in stderr) == (2, True)


def test_run_skips_unreadable_image_and_continues(cli, image_directory, tmp_path):
    (image_directory / "a/broken.png").write_bytes(b"\x89PNG")
    status, _, stderr = cli(
        "run", SHAPES_CFG, image_directory / "a", "--json", tmp_path / "out.jsonl"
    )
    assert (status, f"skipped: {image_directory / 'a/broken.png'}" in stderr) == (1, True)
    assert len(parse_records((tmp_path / "out.jsonl").read_text())) == 2

    assert (
        cli(
            "run", SHAPES_CFG, image_directory / "a/broken.png", "--json", tmp_path / "out.jsonl"
        ).status
        == 2
    )
    assert len(parse_records((tmp_path / "out.jsonl").read_text())) == 2


@pytest.mark.parametrize(("option", "output_path"), [("--save", "a"), ("--json", "a/one.jpg")])
def test_run_rejects_output_that_overwrites_input(option, output_path, cli, image_directory):
    status, _, stderr = cli(
        "run", SHAPES_CFG, image_directory / "a", option, image_directory / "b" / ".." / output_path
    )
    assert (status, "input" in stderr, "one.jpg" in stderr) == (2, True, True)
    assert (image_directory / "a/one.jpg").read_bytes() == SHAPES_IMAGE.read_bytes()


def test_json_option_does_not_overwrite_image(cli, image_directory):
    status, _, stderr = cli(
        "run", SHAPES_CFG, "--json", image_directory / "a/one.jpg", image_directory / "b/one.jpg"
    )
    assert (status, str(image_directory / "a/one.jpg") in stderr.partition("error:")[2]) == (
        2,
        True,
    )
    assert (image_directory / "a/one.jpg").read_bytes() == SHAPES_IMAGE.read_bytes()


@pytest.mark.parametrize("suffix", file_extensions.WRITABLE_IMAGES)
def test_save_replaces_only_generated_images(suffix, cli, tmp_path):
    PIL.Image.open(SHAPES_IMAGE).save(image_path := tmp_path / f"photo{suffix}")
    command = "run", SHAPES_CFG, image_path, "--save", tmp_path / "out"
    saved_path = tmp_path / "out" / image_path.name
    assert cli(*command).status == cli(*command).status == 0
    assert darknet2trt.read_image(saved_path).shape == (480, 640, 3)
    shutil.copy(image_path, saved_path)
    status, _, stderr = cli(*command)
    assert (status, str(saved_path) in stderr.partition("error:")[2]) == (2, True)
    assert saved_path.read_bytes() == image_path.read_bytes()


def test_unsupported_media_counts_as_skipped(cli, image_directory, tmp_path):
    (image_directory / "b/one.CR2").write_bytes(b"II*\0")  # cameras save RAW and JPEG with one stem
    status, stdout, stderr = cli(
        "run", SHAPES_CFG, image_directory / "b", "--yolo-labels", tmp_path / "out"
    )
    assert (status, "one.jpg" in stdout, "skipped 1" in stderr) == (1, True, True)
    assert f"skipped: {image_directory / 'b/one.CR2'}" in stderr
    status, stdout, stderr = cli("validate", SHAPES_CFG, image_directory / "b")
    assert (status, "passed" in stdout, "one.CR2" in stderr) == (1, True, True)
    assert cli("validate", SHAPES_CFG, image_directory / "a").status == 0


def test_run_reads_darknet_image_list(cli, image_directory):
    (image_directory / "test.txt").write_text("a/one.jpg\r\nb/one.jpg\r\n")
    status, stdout, _ = cli("run", SHAPES_CFG, image_directory / "test.txt", "--json", "-")
    expected = [str(image_directory / "a/one.jpg"), str(image_directory / "b/one.jpg")]
    assert (status, [record["source"] for record in parse_records(stdout)]) == (0, expected)
    assert "passed on 2 inputs" in cli("validate", SHAPES_CFG, image_directory / "test.txt").out
    (image_directory / "b/one.jpg").unlink()
    assert cli("run", SHAPES_CFG, image_directory / "test.txt").status == 1


def test_run_continues_past_text_files_from_shell_glob(cli, image_directory):
    (image_directory / "b/one.txt").write_text("0 0.5 0.5 1 1\n")
    assert cli("run", SHAPES_CFG, *image_directory.glob("b/*")).status == 0
    status, stdout, stderr = cli(
        "run", SHAPES_CFG, image_directory / "a/notes.txt", image_directory / "a/one.jpg"
    )
    assert (status, "one.jpg" in stdout, "skipped: " in stderr) == (1, True, True)


def test_run_writes_outputs_for_each_tiff_page(cli, tmp_path):
    blank_page, scan_path, output_directory = (
        PIL.Image.new("RGB", (64, 48)),
        tmp_path / "scan.tif",
        tmp_path / "out",
    )
    blank_page.save(
        scan_path, save_all=True, append_images=[PIL.Image.open(SHAPES_IMAGE), blank_page]
    )
    for _ in range(2):
        result = cli(
            "run",
            SHAPES_CFG,
            scan_path,
            "--json",
            "-",
            "--save",
            output_directory,
            "--yolo-labels",
            output_directory,
        )
    actual = [(record["frame"], len(record["detections"])) for record in parse_records(result.out)]
    assert (result.status, actual) == (0, [(0, 0), (1, 6), (2, 0)])
    assert list_files(output_directory) == ["classes.txt"] + [
        f"scan_00000{page_index}.{extension}"
        for page_index in range(3)
        for extension in ("tif", "txt")
    ]
    assert darknet2trt.read_image(output_directory / "scan_000001.tif").shape == (480, 640, 3)
    assert cli("run", SHAPES_CFG, scan_path, "--yolo-labels", tmp_path / "labels").status == 0
    assert darknet2trt.read_image(tmp_path / "labels/scan_000001.jpg").shape == (480, 640, 3)


def test_save_preserves_output_of_different_source(cli, image_directory, tmp_path):
    output_directory = tmp_path / "out"
    cli("run", SHAPES_CFG, image_directory / "a/one.jpg", "--save", output_directory)
    original_bytes = (output_directory / "one.jpg").read_bytes()
    # The same image twice, then a different image at the same path, as from another memory card.
    for side_length, expected_file_name in (
        (32, "one-2.jpg"),
        (32, "one-2.jpg"),
        (48, "one-3.jpg"),
    ):
        PIL.Image.new("RGB", (side_length, side_length)).save(image_directory / "b/one.jpg")
        status, _, stderr = cli(
            "run", SHAPES_CFG, image_directory / "b", "--save", output_directory
        )
        assert (status, str(output_directory / expected_file_name) in stderr) == (0, True)
        assert darknet2trt.read_image(output_directory / expected_file_name).shape == (
            side_length,
            side_length,
            3,
        )
    assert list_files(output_directory) == ["one-2.jpg", "one-3.jpg", "one.jpg"]
    assert (output_directory / "one.jpg").read_bytes() == original_bytes


@pytest.mark.parametrize(
    "content", [b"ftrt\0\xff", b'{"images": [], "annotations": []}', b"0 0.5 0.5 1 1\n"]
)
def test_json_option_does_not_overwrite_other_file_types(content, cli, tmp_path):
    (path := tmp_path / "kept.json").write_bytes(content)
    status, _, stderr = cli("run", SHAPES_CFG, SHAPES_IMAGE, "--json", path)
    assert (status, str(path) in stderr, path.read_bytes()) == (2, True, content)


def test_json_option_accepts_directory_and_replaces_previous_results(
    cli, image_directory, tmp_path
):
    for source in ("b", "a"):
        assert (
            cli("run", SHAPES_CFG, image_directory / source, "--json", f"{tmp_path}/new/").status
            == 0
        )
    assert list_files(tmp_path / "new") == ["results.jsonl"]
    assert len(parse_records((tmp_path / "new/results.jsonl").read_text())) == 2


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/stdout and /dev/fd")
def test_json_option_writes_to_pipes(cli):
    assert (
        len(parse_records(cli("run", SHAPES_CFG, SHAPES_IMAGE, "--json", "/dev/stdout").out)) == 1
    )
    read_fd, write_fd = os.pipe()
    assert cli("run", SHAPES_CFG, SHAPES_IMAGE, "--json", f"/dev/fd/{write_fd}").status == 0
    os.close(write_fd)
    with os.fdopen(read_fd) as pipe:
        assert len(parse_records(pipe.read())) == 1


def test_run_escapes_markup_and_control_characters(cli, tmp_path):
    class_names = ["[bold]x[/]", '\x1b[2J"\\', "猫 :cat:"]
    (tmp_path / "odd.names").write_text("\n".join(class_names), "utf-8")
    image_path = shutil.copy(SHAPES_IMAGE, tmp_path / "[red]\x1b.jpg")
    command = (
        "run",
        SHAPES_CFG,
        image_path,
        "--names",
        tmp_path / "odd.names",
        "--save",
        tmp_path / "out",
    )
    table = cli(*command).out
    assert "\x1b" not in table
    assert all(text in table for text in ("[bold]x[/]", "\\x1b[2J", "猫 :cat:", "[red]\\x1b.jpg"))
    (record,) = parse_records(cli(*command, "--json", "-").out)
    assert {detection["name"] for detection in record["detections"]} == set(class_names)
    assert "[/red]\\x1b" in cli("run", SHAPES_CFG, "[/red]\x1b").err


@pytest.mark.gpu
def test_run_with_engine_detects_all_objects(cli, image_directory, tmp_path):
    assert cli("build", SHAPES_CFG, "-o", tmp_path / "model.engine", "--batch", "2").status == 0
    records = parse_records(
        cli("run", tmp_path / "model.engine", image_directory / "**/*", "--json", "-").out
    )
    assert [len(record["detections"]) for record in records] == [6, 6, 6]


def test_run_saves_annotated_image_from_rotated_view(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    image = PIL.Image.fromarray(darknet2trt.read_image(SHAPES_IMAGE))
    image.save("plain.png")
    image.rotate(90, expand=True).save("rotated.png", exif=exif)
    assert cli("run", SHAPES_CFG, "plain.png", "rotated.png", "--save", "out").status == 0
    expected, actual = map(darknet2trt.read_image, ["out/plain.png", "out/rotated.png"])
    np.testing.assert_array_equal(actual, expected)
