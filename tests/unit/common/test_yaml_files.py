import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from drover.model.common.errors import Code, DroverError
from drover.yaml_files import MAX_BYTES, read_mapping

PLAIN = "queue: café\ncount: 3\n"
LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
PIECES = [*"-:[]{},?|>'\"#\n ", ": ", "&a ", "*a", "<<", "---", "a", "1", "=", "!!bool ", "!!int ", "!!set ", "!x "]


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "file.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_mapping(path, Code.BAD_SETTINGS)

    return read


@pytest.mark.parametrize(
    "content",
    [
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        *(PLAIN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-32", "cp1252")),
        ("\ufeff" + PLAIN).encode("utf-16-be"),
        f"---\n# nothing\n---\n{PLAIN}---\n",
        '{"queue": "café", "count": 3}',
        "<<: {queue: other, count: 3}\nqueue: café\n",
    ],
)
def test_a_file_means_the_same_however_it_was_saved(read, content):
    assert read(content) == {"queue": "café", "count": 3}


@pytest.mark.parametrize("content", ["", "\n", "# only a comment\n", "---\n---\n", "\ufeff"])
def test_an_empty_file_is_an_empty_mapping(read, content):
    assert read(content) == {}


@pytest.mark.parametrize("name", ["007", "1.10", "1:30", "0x10", "1_000", "2026-01-31"])
def test_a_name_that_looks_like_a_number_is_not_rewritten(read, name):
    assert read(f"name: {name}") == {"name": name}


@pytest.mark.parametrize(
    ("content", "said"),
    [
        pytest.param("a: 1\nb: 2\na: 3\n", "line 3: a is given twice", id="repeated key"),
        pytest.param("a:\n- b: 1\n  b: 2\n", "line 3: b is given twice", id="repeated inner key"),
        pytest.param("a: 1\n\tb: 2\n", "Line 2 has a tab", id="tab"),
        pytest.param("a:\xa01\nb: 2\n", "Line 1 has a no-break space", id="no-break space"),
        pytest.param("```yaml\na: 1\n```", "Line 1 has a Markdown fence", id="fence"),
        pytest.param("a: 1\n---\nb: 2\n", "2 YAML documents", id="two documents"),
        pytest.param("a=1\n", "must be a YAML mapping, but it is a single value", id="not a mapping"),
        pytest.param("- a: 1\n", "must be a YAML mapping, but it is a list", id="a list"),
        pytest.param("a:1\n", "on its own line as `name: value`, with a space after the colon", id="no space"),
        pytest.param("a: !!python/name:os.getcwd ''", "line 1", id="Python tag"),
        pytest.param("a: !!bool perhaps", "does not fit its `!!` tag", id="wrong tag"),
        pytest.param(b"\x00\x01\x02", "file.yaml", id="binary"),
        pytest.param("#" * (MAX_BYTES + 1), "larger than 4 MiB", id="size"),
        pytest.param("a: " + "[" * 100_000, "nest", id="endless depth"),
        pytest.param("a: " + "[" * 40 + "]" * 40, "deeper than 32", id="depth"),
        pytest.param(LAUGHS, "aliases expanded", id="aliases"),
        pytest.param("a: &a [*a]", "aliases expanded", id="alias inside itself"),
    ],
)
def test_an_error_names_the_file_and_what_is_wrong(read, content, said):
    with pytest.raises(DroverError, match=r"file\.yaml") as caught:
        read(content)
    assert said in str(caught.value)


def test_a_folder_or_a_missing_file_is_named(tmp_path):
    for path in (tmp_path, tmp_path / "missing"):
        with pytest.raises(DroverError, match=f"Cannot read {path}"):
            read_mapping(path, Code.BAD_SETTINGS)


@given(st.lists(st.sampled_from(PIECES)).map("".join) | st.binary())
def test_any_file_is_a_mapping_or_a_refusal(read, content):
    with suppress(DroverError):
        assert isinstance(read(content), dict)


def test_json_may_escape_a_character_as_a_surrogate_pair(tmp_path):
    written = {"reason": "Fixed \N{WRENCH}", "path": "C:\\ud83d\\udd27"}
    (path := tmp_path / "file.json").write_text(json.dumps(written))
    assert read_mapping(path, Code.BAD_INPUT) == written
