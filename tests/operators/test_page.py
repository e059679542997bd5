"""The page of operators is up to date."""

from tests.operators.page import PAGE, page


def test_the_page_lists_what_is_there():
    assert PAGE.read_text() == page(), "Run `python -m tests.operators.page`."
