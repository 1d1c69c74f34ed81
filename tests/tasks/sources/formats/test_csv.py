import csv

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ope.config.source import Source
from ope.data import columns as c
from ope.tasks.sources import column_names, list_parts
from ope.tasks.sources.formats import text
from tests.tasks.sources.reading import KEY, NUMBER, RAW, refusal, rows

CLEAN = "id,item,reward,p\n007,café,1,0.25\n8,b,0,0.125\n"
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
COLUMNS = {"id": KEY, "item": KEY, "reward": NUMBER, "p": NUMBER}


@pytest.fixture
def save(tmp_path):
    def save(content, name="log.csv", **keys):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return Source(path=str(tmp_path / name), **keys)

    return save


FORMS = {
    "clean": CLEAN,
    "semicolons and decimal commas": GERMAN,
    "quoted decimal commas": CLEAN.replace("0.25", '"0,25"').replace("0.125", '"0,125"'),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line break": CLEAN.strip(),
    "header case and spaces": CLEAN.replace("id,item,reward", " ID ,Item,REWARD "),
    "spaces after separators": CLEAN.replace(",", ", "),
    "titles": 'Clicks, by day "Q1\n\nExported,2024-01-01,,\n' + CLEAN,
    "Excel's hint": "sep=;\n" + GERMAN,
    "empty rows": CLEAN.replace("\n8", "\n\n,,,\n  \n8") + "\n\n",
    "closing separators": CLEAN.replace("5\n", "5,\n"),
    "true and false": CLEAN.replace(",1,", ",TRUE,").replace(",0,", ",false,"),
    "percentages": CLEAN.replace("0.25", "25%").replace("0.125", "12.5 %"),
    "full-width digits": CLEAN.replace("0.25", "\uff10\uff0e\uff12\uff15"),
    "an id with a point": CLEAN.replace("\n8", "\n8.0"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_rows(save, form):
    table = rows(save(FORMS[form]), **COLUMNS)
    assert table.select(list(COLUMNS)).rows() == [("007", "café", 1, 0.25), ("8", "b", 0, 0.125)]


@pytest.mark.parametrize(("suffix", "codec"), [("gz", "gzip"), ("bz2", "bz2"), ("zst", "zstd"), ("lz4", "lz4")])
def test_compressed_files_are_read_to_their_end_or_refused(save, suffix, codec):
    def compress(content):
        with pa.CompressedOutputStream(sink := pa.BufferOutputStream(), codec) as stream:
            stream.write(content)
        return sink.getvalue().to_pybytes()

    packed = compress(CLEAN.encode()) + compress(b"9,c,1,0.5\n")
    assert rows(save(packed, f"log.csv.{suffix}"), p=NUMBER)["p"].to_list() == [0.25, 0.125, 0.5]
    assert "cannot be read" in refusal(save(packed[:-4], f"log.csv.{suffix}"), p=NUMBER)


def test_another_encoding_is_named_and_then_read(save):
    assert "cp1252" in refusal(save(CLEAN.encode("cp1252")), item=KEY)
    assert rows(save(CLEAN.encode("cp1252"), encoding="cp1252"), item=KEY)["item"][0] == "café"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "9,a,b,1,0.5\n", "5 fields on line 4"),
        (CLEAN + "9,1,0.5\n9,a,b,1,0.5\n", "3 fields on line 4"),
        (CLEAN + "9,c,1", "cut off"),
        (CLEAN + '9,"c', "cut off"),
        (CLEAN + "8,b,0,0.125\n" * 30 + "8,b,0,0.12", "cut off"),
        (CLEAN + "8,b,0,0.125\n" * 30 + "8,b,0,", "cut off"),
        ("id,item,rew", "cut off"),
        (CLEAN + '9,5" disk,1,0.5\n' + "8,b,0,0.125\n", "stray quote"),
        (CLEAN + '9,5" disk,1,0.5\n' * 2, "stray quote"),
        (CLEAN.replace("item", "reward"), "2 columns that could be 'reward'"),
        ("id;reward\n1;1,234\n", "'1,234' in column 'reward', row 2"),
        ("id;reward\n1;987\n1;1.234\n", "'1.234' in column 'reward', row 3"),
        ("id,reward\n1,1\nid,reward,more\n" + "2,0,x\n" * 9, "a header on line 1 and another on line 3"),
        (CLEAN + "Total,,1,0.375\n\n", "a row of totals on line 4"),
        ("# note\n" * 70 + CLEAN, "the first 60 lines"),
        ("", "is empty"),
    ],
)
def test_what_is_broken_or_ambiguous_is_named(save, content, message):
    assert message in refusal(save(content), reward=NUMBER)


@pytest.mark.parametrize(
    ("cells", "decimal", "numbers"),
    [
        ("1,234", ",", [1.234]),
        ("1,234", ".", [1234]),
        ("1.234", ",", [1234]),
        ("1.234;0,5;1.234.567,25", None, [1234, 0.5, 1234567.25]),
        ("1,234;0.5;1 000;\u22122", None, [1234, 0.5, 1000, -2]),
        ("0,5;0.25", None, [0.5, 0.25]),
    ],
)
def test_decimal_and_thousands_marks(save, cells, decimal, numbers):
    source = save("id;r\n" + "".join(f"1;{cell}\n" for cell in cells.split(";")), decimal=decimal)
    assert rows(source, r=NUMBER)["r"].to_list() == numbers


def test_text_that_is_no_number_is_kept_and_empty_is_null(save):
    table = rows(save("id;r\n1;n/a\n2;\n3;0,5\n4;2\n", decimal="."), r=NUMBER)
    assert table["r"].fill_nan(-1).to_list() == [-1, None, -1, 2]
    assert table[c.unparsed("r")].to_list() == ["n/a", None, "0,5", None]


def test_a_float_after_thousands_of_integers(save):
    source = save("id,r\n" + "1,1\n" * 5000 + "1,0.5\n")
    assert rows(source, r=NUMBER)["r"].sum() == rows(source, r=RAW)["r"].sum() == 5000.5


def test_everything_comes_in_its_natural_type(save):
    source = save(GERMAN)
    assert rows(source, everything=True).drop(c.PART, c.ROW).row(0) == ("007", "café", 1, 0.25)
    assert column_names(source, list_parts(source)[0]) == ["id", "item", "reward", "p"]


def test_quotes_can_be_plain_text(save):
    assert rows(save('item\tr\n5" disk\t1\n', quote=""), item=KEY)["item"][0] == '5" disk'


def test_a_quote_that_never_closes_does_not_fill_the_memory(save, monkeypatch):
    monkeypatch.setattr(text, "BLOCK", 100)
    monkeypatch.setattr(text, "LONGEST_RECORD", 1000)
    assert "from line 4 that runs past" in refusal(save(CLEAN + '9,"c\n' + "8,b,0,0.5\n" * 500), p=NUMBER)


@given(st.lists(st.tuples(st.text('a,"\n;é', max_size=6), st.floats(0, 1)), min_size=1), st.integers(20, 200))
def test_any_block_size_gives_the_rows_and_lines_that_were_written(tmp_path, written, block):
    with (tmp_path / "log.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("note", "r"), *((f"<{note}>", r) for note, r in written)])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "BLOCK", block)
        table = rows(tmp_path, note=KEY, r=NUMBER)
    assert table.select("note", "r").rows() == [(f"<{note}>", r) for note, r in written]
    assert table[c.ROW][-1] == 1 + len(written) + sum(note.count("\n") for note, _ in written[:-1])


def test_a_title_may_list_the_columns(save):
    assert rows(save("# columns: " + CLEAN.partition("\n")[0] + "\n" + CLEAN), reward=NUMBER)["reward"].len() == 2


@pytest.mark.parametrize("form", ["clean", "tabs", "semicolons and decimal commas"])
@pytest.mark.parametrize("has_header", [False, True])
def test_the_config_may_name_the_columns(save, form, has_header):
    content = FORMS[form] if has_header else FORMS[form].partition("\n")[2]
    table = rows(save(content, header=tuple(COLUMNS)), **COLUMNS)
    assert table.select(list(COLUMNS)).rows() == [("007", "café", 1, 0.25), ("8", "b", 0, 0.125)]
    assert table[c.ROW].to_list() == [1 + has_header, 2 + has_header]


def test_too_few_names_are_refused(save):
    assert "4 fields on line 1, where its header has 2" in refusal(save("1,a,1,0.5\n", header=("id", "p")), p=NUMBER)
