import json
import os

import pytest

from ope.formatting import counted, figure, one_line, percent, printable, redact, to_json


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("postgresql://me:HUSH@db:5432/logs", "postgresql://db:5432/logs"),
        ("Cannot read 's3://KEY:abc/HUSH@bucket/logs'.", "Cannot read 's3://bucket/logs'."),
        ("https://me:HU@SH/HUSH@host/x and https://HUSH@other/y", "https://host/x and https://other/y"),
        ("https://me@corp.example:12/HUSH@host", "https://host"),
        ("mysql://me:HUSH and HUSH@host/db", "mysql://host/db"),
        ("redis://:HUSH@host", "redis://host"),
        ("https://host/a?sv=1&sig=HUSH%2B&sp=r", "https://host/a?sv=1&sig=***&sp=r"),
        ("s3://b/k?X-Amz-Credential=HUSH/1&X-Amz-Signature=HUSH", "s3://b/k?X-Amz-Credential=***&X-Amz-Signature=***"),
        ("http://host:80/?access_token=HU@SH&api_key=HUSH", "http://host:80/?access_token=***&api_key=***"),
        ("host=db password='HUSH HUSH' user=me", "host=db password=*** user=me"),
        ("Server=db;PWD={HUSH;HUSH};AccountKey=HUSH==", "Server=db;PWD=***;AccountKey=***"),
        ("Authorization: Bearer HUSH.HUSH.HUSH.HUSH", "Authorization: Bearer ***"),
    ],
)
def test_secrets_are_taken_out(text, left):
    assert redact(text) == redact(left) == printable(text) == one_line(text) == left
    assert json.loads(to_json({"errors": [{"message": text}]})) == {"errors": [{"message": left}]}


@pytest.mark.parametrize(
    "text",
    [
        "models:/ranker@champion",
        "sqlite:////home/me@corp/mlflow.db",
        "s3://bucket/team@2024/key=3/a.parquet",
        "abfss://container@account.dfs.core.windows.net/logs",
        "http://127.0.0.1:5000/#/experiments/1/runs?workflowType=machine_learning&viewStateShareKey=sweep",
        "http://[::1]:5000 and http://host:5000 refused models:/ranker@champion",
    ],
)
def test_addresses_without_secrets_stay_whole(text):
    assert redact(text) == text


def test_users_text_stays_on_its_line_and_can_be_encoded():
    text = one_line("a\nb\rc\x85d\u2028e\x1b[2J\u202e模型" + os.fsdecode(b"caf\xe9"))
    assert text.encode().decode() == r"a\nb\rc\x85d\u2028e\x1b[2J\u202e模型caf\udce9"
    assert printable("a\nb") == "a\nb"


def test_figures_have_no_exponent_and_no_rounding_noise():
    values = [-2.776e-17, -0.0, 8.35e-7, 0.06423, 12.0, 999.96, 1234567.8, 3e40, None, float("nan")]
    shown = ["0", "0", "+0.000000835", "+0.06423", "+12", "+1,000", "+1,234,568", "+3 x 10^40", "-", "-"]
    assert [figure(value, "+") for value in values] == shown
    assert [percent(share) for share in (0.112, 1, 1e-7, -5e-13, None)] == ["11.2%", "100%", "0.00001%", "0%", "-"]
    assert [percent(share, "+", 2) for share in (0.573, 4.951, -0.0234)] == ["+57%", "+495%", "-2.3%"]
    assert [counted(1, "row"), counted(1200, "row")] == ["1 row", "1,200 rows"]
