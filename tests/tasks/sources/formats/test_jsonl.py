import gzip
import json

import polars as pl
import pytest

from ope.data import columns as c
from ope.tasks.sources.formats import text
from tests.tasks.sources.reading import KEY, NUMBER, RAW, refusal, rows

FIRST = '{"id": 7, "r": 1}\n' * 200


@pytest.fixture
def save(tmp_path):
    def save(content):
        (tmp_path / "log.jsonl").write_text(content)
        return tmp_path

    return save


def test_later_lines_may_bring_other_types_and_new_keys(save):
    logs = save(FIRST + '\n{"id": "007", "r": 0.5, "late": 1}\n{"r": true}\n{"r": "0.25"}')
    table = rows(logs, id=KEY, r=NUMBER, late=NUMBER).tail(4).drop(c.PART)
    assert table.rows() == [(200, "7", 1, None), (202, "007", 0.5, 1), (203, None, 1, None), (204, None, 0.25, None)]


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
    ("content", "message"),
    [
        (FIRST + '{"id": 7, "r": 1', "cut off: it stops in the middle of a row, on line 201"),
        (FIRST + '{"id": 7, "r": NaN}\n', "line 201"),
        (FIRST + '{"id": 7, "r"\n' + FIRST, "line 201"),
        (FIRST + "3\n" + FIRST, "line 201"),
        ("// exported today\n" + FIRST, "line 1"),
        ('[{"r": 1}]', "one JSON array"),
    ],
)
def test_a_broken_line_is_named(save, content, message):
    assert message in refusal(save(content), r=NUMBER)


@pytest.mark.parametrize("everything", [False, True])
@pytest.mark.parametrize("first", [[0, 1], [], None, [None]])
def test_a_list_is_not_typed_by_its_first_rows(save, first, everything):
    lists = [first] * 150 + [[0.2, None, 0.8], [], None]
    logs = save("".join(json.dumps({"s": each}) + "\n" for each in lists))
    assert rows(logs, everything=everything, s=RAW)["s"].to_list() == lists


def test_a_map_is_text_unless_it_is_named(save):
    logs = save("".join(json.dumps({"r": 1, "m": {f"k{n}": n}, "in": [{f"k{n}": n}]}) + "\n" for n in range(300)))
    table = rows(logs, everything=True)
    assert (table["m"][7], table["in"][7].to_list()) == ('{"k7": 7}', ['{"k7": 7}'])
    assert rows(logs, m=RAW)["m"][299]["k299"] == rows(logs, **{"m.k299": NUMBER})["m.k299"][299] == 299


def test_a_wide_object_whose_keys_repeat_is_a_struct(save):
    logs = save((json.dumps({"x": {f"k{n}": n for n in range(300)}}) + "\n") * 20)
    assert isinstance(rows(logs, everything=True)["x"].dtype, pl.Struct)


@pytest.mark.parametrize("block", [30, 1 << 20])
def test_firehose_runs_objects_together_and_gzips_with_no_extension(tmp_path, monkeypatch, block):
    monkeypatch.setattr(text, "BLOCK", block)
    monkeypatch.setattr(text, "_HEAD", 16)
    records = [{"note": note, "r": 1} for note in ["}{", '"}{', "\\", "a"] * 20]
    for name in ("stream-1-abc", "stream-2-abc"):
        (tmp_path / name).write_bytes(gzip.compress("".join(map(json.dumps, records)).encode()))
    assert rows(tmp_path, note=RAW, r=NUMBER).select("note", "r").to_dicts() == records * 2
