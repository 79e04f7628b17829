import shutil

import pytest

import darknet2trt
from darknet2trt import InputError
from tests.model_fixtures import SHAPES_CFG, write_cfg

CLASS_NAMES = ("Kreis ○", "正方形", "tri angle")


def load_class_names(names_path):
    return darknet2trt.load(SHAPES_CFG, names=names_path).signature.names


@pytest.mark.parametrize(
    "text_template",
    ["{}\n{}\n{}\n", "{}\r\n{}\r\n{}", "\ufeff{}\n{}\n{}\n\n \n", " {}\t\r{} \r{}\r"],
)
def test_load_names_ignores_line_endings_bom_and_whitespace(text_template, tmp_path, caplog):
    (names_path := tmp_path / "noms é.txt").write_bytes(text_template.format(*CLASS_NAMES).encode())
    assert load_class_names(names_path) == CLASS_NAMES
    assert not caplog.messages


@pytest.mark.parametrize("key", ["names", "labels"])
@pytest.mark.parametrize("raw_path", ["obj.names", "data/obj.names", r"C:\darknet\data\obj.names"])
def test_load_names_follows_data_file_reference(key, raw_path, tmp_path):
    (data_directory := tmp_path / "data").mkdir()
    (data_directory / "obj.names").write_text("\n".join(CLASS_NAMES), "utf-8")
    (data_directory / "obj.data").write_text(f"classes= 3\r\n#names=old\r\n{key} = {raw_path}\r\n")
    assert load_class_names(data_directory / "obj.data") == CLASS_NAMES


@pytest.mark.parametrize(
    "text_template",
    [
        "0 {}\n1 {}\n2 {}\n",
        "id name\n1 {}\n2 {}\n3 {}\n",
        "# Shapes\n\n{}\n{}\n{}",
        "#Shapes\n{}\n# unused\n{}\n{}\n\n# end\n",
        "dont_show {}\n{}\ndont_show{}\n",
        "0: {}\n1: {}\n2: {}\n",
        "1. {}\n2. {}\n3. {}\n",
        'class_id,name\n0,{}\n1,{}\n2,"{}"\n',
        "id\tlabel\n0\t{}\n1\t{}\n2\t{}\n",
        '"{}"\n"{}"\n"{}"\n',
        '["{}", "{}", "{}"]',
        "train: ../train\nnc: 3\nnames: ['{}', '{}', '{}']\n",
        "# Classes\nnames:\n  - {}\n  - {} # a comment\n  - {}\nnc: 3\n",
        "path: .\nnames:\n  2: {2}\n  0: {0}\n  1: {1}\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_load_names_parses_numbered_lists_and_yaml(text_template, encoding, tmp_path):
    (names_path := tmp_path / "labels.txt").write_text(text_template.format(*CLASS_NAMES), encoding)
    assert load_class_names(names_path) == CLASS_NAMES


@pytest.mark.parametrize(
    "class_names",
    [
        ("0", "1", "2"),
        ("1 euro", "2 euro", "3 euro"),
        ("1 kg bag", "2 kg box", "3 kg tin"),
        ("0 kg bag", "1 kg box", "2 kg tin"),
        ("1 person", "2 people", "3 or more"),
        ("1,5 l bottle", "2,5 l can", "3,5 l jug"),
        ("#", "#1", "#hashtag"),
        ("1:10", "2:20", "3:30"),
        ("20 km/h", "30 km/h", "stop"),
        ("label", "cap", "bottle"),
        ("background", "a, b", '12" pipe'),
    ],
    ids=str,
)
def test_load_names_preserves_names_that_resemble_numbering_or_headers(class_names, tmp_path):
    (names_path := tmp_path / "a.names").write_text("\n".join(class_names))
    assert load_class_names(names_path) == class_names


def test_load_names_removes_numbering_before_quantities(tmp_path):
    (names_path := tmp_path / "a.names").write_text("0: 1 kg bag\n1: 2 kg box\n2: 5 l jug")
    assert load_class_names(names_path) == ("1 kg bag", "2 kg box", "5 l jug")


def test_load_names_keeps_yaml_scalars_as_strings(tmp_path):
    (yaml_path := tmp_path / "data.yaml").write_text("names: [no, 010, null]")
    assert load_class_names(yaml_path) == ("no", "010", "null")


@pytest.mark.parametrize(
    ("yaml_text", "error_pattern"),
    [
        ("nc: 3\ntrain: a\nval: b\n", "`names:`.*class 0,"),
        ("names: obj.names", "`names:`.*list.* str"),
        ("names: {1: a, 2: b, 3: c}", "`names:`.*class 0,"),
        ("names: [a, [b], c]", "`names:`.*class 1,.* list"),
        ("nc: 3\nnames: [a, b", "yaml:2: .*YAML"),
        ("names: " + "[" * 5000, "yaml: .*YAML"),
        ("names: [a, b, c, d]", " 4 .* 3 classes"),
        ("names: [a, b, c]\n" + "#" * 1_000_000, " 1 MB"),
    ],
    ids=lambda value: value[:30],
)
def test_load_names_rejects_invalid_yaml(yaml_text, error_pattern, tmp_path):
    (yaml_path := tmp_path / "data.yaml").write_text(yaml_text)
    with pytest.raises(InputError, match=error_pattern):
        load_class_names(yaml_path)


def test_load_names_uses_prefix_for_classifier_unless_class_ids_shift(tmp_path):
    cfg_path = write_cfg(tmp_path, "[conv] filters=2 [avgpool] [softmax]")

    def load_names_from_text(text):
        cfg_path.with_suffix(".names").write_text(text)
        return darknet2trt.load(cfg_path, random_weights=True).signature.names

    assert load_names_from_text("a\nb\nc\nd\n") == ("a", "b")
    for text in ("Animals\na\nb", "name\na\nb\nc\nd", "background\na\nb\nc\nd"):
        with pytest.raises(InputError, match=r" [35] .* 2 classes"):
            load_names_from_text(text)


@pytest.mark.parametrize(
    ("file_bytes", "error_pattern"),
    [
        (b"a\nb\n", " 2 .* 3 classes"),
        (b"a\nb\nc\nd\ne\n", " 5 .* 3 classes"),
        (b"Class Name\na\nb\nc\n", "`Class Name`.*header"),
        (b"# shapes\na\nb\n", " 2 .* 3 classes.*line 1 .*comment"),
        (b"# shapes\na\n# more\n\nb\nc\n", "names:4: .*blank"),
        (b"__background__\na\nb\nc\n", "`__background__`.*Darknet"),
        (b"a,b,c\n", " 1 .* 3 classes.*one line"),
        (b"2: c\n0: a\n1: b\n", r"bad\.names .*order"),
        (b"", " 0 .* 3 classes"),
        ("a\nb\nc".encode("utf-16-le"), r"bad\.names.*UTF-8"),
        (b"a\n\nb\nc\n", "names:2: .*blank"),
        ("é\nb\nc".encode("cp1252"), r"bad\.names.*UTF-8"),
    ],
)
def test_load_names_rejects_invalid_file(file_bytes, error_pattern, tmp_path):
    (names_path := tmp_path / "bad.names").write_bytes(file_bytes)
    with pytest.raises(InputError, match=error_pattern):
        load_class_names(names_path)


def test_detector_names_default_to_class_ids(tmp_path):
    model = darknet2trt.load(shutil.copy(SHAPES_CFG, tmp_path), random_weights=True)
    assert darknet2trt.Detector(model).names == ["0", "1", "2"]


@pytest.mark.parametrize(
    "names_text", ["class_name\ncircle\nsquare\n", "name,id\ncircle,0\nsquare,1\n"]
)
def test_load_names_rejects_header_even_if_count_matches(names_text, tmp_path):
    (names_path := tmp_path / "short.names").write_text(names_text)
    with pytest.raises(darknet2trt.InputError, match=f"`{names_text.split()[0]}`.*header"):
        darknet2trt.load(SHAPES_CFG, names=names_path)
