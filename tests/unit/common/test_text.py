import json
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from drover.model.common.text import as_markdown, as_summary, join_some, printable, shorten

MARKUP = ["*", "_", "`", "[", "](x)", "!", "<b>", "&lt;", "\\", "~~", "|", "http://a.example", "a", " ", "\n"]


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("\x1b[2Jgone", r"\x1b[2Jgone"),
        ("one\r\ntwo\tthree", "one  two three"),
        ("\x9b31m", r"\x9b31m"),
        ("a\u202eb\u200f", r"a\u202eb\u200f"),
        ("\udcff", r"\udcff"),
        ("Lüfter 故障 [bold]", "Lüfter 故障 [bold]"),
    ],
)
def test_control_characters_are_spelt_out_and_the_rest_is_kept(text, shown):
    assert printable(text) == shown


@given(st.text(st.characters()))
def test_printable_text_is_one_line_that_needs_no_more_escaping(text):
    shown = printable(text)
    assert not {unicodedata.category(character) for character in shown} & {"Cc", "Cs", "Zl", "Zp"}
    assert printable(shown) == shown


@given(st.lists(st.sampled_from(MARKUP)).map("".join))
def test_markdown_shows_a_users_text_as_it_was_typed(text):
    [line] = MarkdownIt().enable("strikethrough").parseInline(as_markdown(text))
    assert {token.type for token in line.children} <= {"text"}
    assert "".join(token.content for token in line.children).strip() == printable(text).strip()


@given(st.text(max_size=600))
def test_any_text_fits_a_summary(text):
    assert len(json.dumps(as_summary(text))) <= 350


def test_long_text_and_long_lists_are_cut_visibly():
    assert shorten("abcdefgh", 6) == "abc..."
    assert join_some(list("abcd"), most=2) == "a, b and 2 more"
