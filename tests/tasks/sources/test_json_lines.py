import pytest

from ope.data import columns as c
from tests.tasks.sources.reading import KEY, NUMBER, RAW, refusal, rows

FIRST = '{"id": 7, "r": 1}\n' * 200


@pytest.fixture
def save(tmp_path):
    def save(text):
        (tmp_path / "log.jsonl").write_text(text)
        return tmp_path

    return save


def test_later_lines_may_bring_other_types_and_new_keys(save):
    logs = save(FIRST + '\n{"id": "007", "r": 0.5, "late": 1}\n{"r": true}\n{"r": "0.25"}')
    found = rows(logs, id=KEY, r=NUMBER, late=NUMBER).tail(4).drop(c.PART)
    assert found.rows() == [(200, "7", 1, None), (202, "007", 0.5, 1), (203, None, 1, None), (204, None, 0.25, None)]


@pytest.mark.parametrize(("first", "later", "number"), [("true", "0.5", 0.5), ("null", "2", 2), ('"1"', "2", 2)])
def test_the_first_type_seen_does_not_bend_later_values(save, first, later, number):
    assert rows(save(f'{{"r": {first}}}\n' * 200 + f'{{"r": {later}}}\n'), r=NUMBER)["r"][-1] == number


def test_a_later_spelling_of_a_key_is_missing_not_misread(save):
    assert rows(save(FIRST + '{"R": 5}\n'), r=NUMBER)["r"][-1] is None


def test_nested_values_go_by_their_path(save):
    logs = save('{"context": {"user": {"id": "a"}, "n": 1}, "scores": [1, 2.5], "a.b": 3}\n')
    assert rows(logs, **{"context.user.id": KEY, "a.b": NUMBER}).row(0)[2:] == ("a", 3)
    assert rows(logs, scores=RAW)["scores"].to_list() == [[1, 2.5]]
    assert rows(logs, everything=True).columns[2:] == ["context", "scores", "a.b"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (FIRST + '{"id": 7, "r": 1', "cut off: it stops in the middle of a row, on line 201"),
        (FIRST + '{"id": 7, "r": NaN}\n', "line 201"),
        (FIRST + '{"id": 7, "r"\n' + FIRST, "line 201"),
        (FIRST + "3\n" + FIRST, "line 201"),
        ("// exported today\n" + FIRST, "line 1"),
        ('[{"r": 1}]', "one JSON array"),
    ],
)
def test_a_broken_line_is_named(save, text, message):
    assert message in refusal(save(text), r=NUMBER)
