"""Columns become the right features and labels."""

import io
from datetime import date

import numpy as np
import pyarrow as pa
import pytest
import scipy.sparse as sp
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist
from sklearn.feature_extraction.text import TfidfVectorizer

from lit_gnn.data.columns.feature_matrix import encode_columns, feature_columns, fit_columns, restore_columns
from lit_gnn.data.columns.labels import read_labels
from lit_gnn.data.graph import Column
from lit_gnn.data.tables.dates import read_dates
from lit_gnn.data.tables.numbers import read_numbers
from lit_gnn.errors import UserError

NAN = float("nan")


def column(values, name="c", declared=None):
    return Column(name, pa.chunked_array([pa.array(values)]), lambda item: f"t.csv, row {item + 2}", declared)


def table(**columns):
    return {name: column(values, name) for name, values in columns.items()}


def encode(encoders, columns):
    x = encode_columns(encoders, columns, len(next(iter(columns.values())).values))
    assert x.dtype == np.float32 and x.shape[1] == len(feature_columns(encoders))
    return x.toarray() if sp.issparse(x) else x


@pytest.mark.parametrize(
    "cells",
    [
        ["1234.5", "-2", None],
        ["1,234.5", "(2)", "n/a"],
        ["1.234,5", "−2", "NA"],
        ["1\u00a0234,5", "2-", "-"],
        ["$1,234.50", "-$2", None],
        ["1234.5 kg", "-2 kg", None],
    ],
)
def test_spellings_of_numbers(cells):
    assert_array_equal(read_numbers(column(cells))[0], [1234.5, -2, NAN])


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-01-31", "2024-02-01"],
        ["31/01/2024", "01/02/2024"],
        ["1/31/24", "2/1/24"],
        ["31.01.2024 00:00", "1.2.2024 00:00"],
        ["31 Jan 2024", "February 1, 2024"],
        ["2024-01-31T01:00:00+01:00", "2024/02/01"],
        ["1/31/2024 12:00 AM", "2/1/2024 12:00 AM"],
        ["2024年1月31日", "2024年2月1日"],
        ["45322", "45323"],
        [20240131, 20240201],
        [date(2024, 1, 31), date(2024, 2, 1)],
    ],
)
def test_spellings_of_dates(cells):
    assert_array_equal(read_dates(column([*cells, None]))[0], [1706659200, 1706745600, NAN])


def test_a_declared_spelling_settles_doubt():
    assert read_numbers(column(["1,234"], declared="decimal_comma"))[0] == [1.234]
    assert read_numbers(column(["1,234"], declared="decimal_point"))[0] == [1234]
    assert read_dates(column(["01/02/1970"], declared="date_mdy"))[0] == [86400]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1", "2", "many", "4"], "row 4: 'many' in column 'c' is not a number"),
        (["1", "2", "3", "4", "5kg", "6kg", "7kg"], "row 6: '5kg'"),
        (["1,234", "5"], "row 2.*thousands separator"),
        (["1.5", "2.5", "3,5"], "row 4"),
        (["2024-01-01", "2024-02-30", "2024-03-01"], "row 3.*not a date"),
        (["[1.5, 2]", "[0.5, 1]", "[2.5]", "[1, 1]"], "row 4.*does not have 2 numbers"),
        (["[1.5 ... 2.]", "[0.5 ... 1.]"], "row 2.*cut short"),
        (["13/01/2024", "14/01/2024", "01/15/2024"], "row 4.*not a date"),
    ],
)
def test_bad_values(cells, message):
    with pytest.raises(UserError, match=message):
        fit_columns(table(c=cells), None)


MIXED = {
    "number": ["1,5", "2", None, "4"],
    "boolean": ["Yes", "no", "YES", "no"],
    "category": ["007", "7", "007", "7"],
    "date": ["2020-01-01", "2021-06-01", "2022-01-01", "2023-01-05"],
    "tokens": ["a|b", "b", "a|c", None],
    "text": ["A fine day.", "What a day", "Fine by me", "Not today"],
    "vector": ["[1.5, 2]", "[0, 1]", "[3, 1]", "[2, 2]"],
    "unused": ["u1", "u2", "u3", "u4"],
}


def test_types_are_inferred_and_travel_as_plain_data():
    encoders = fit_columns(table(**MIXED), None)
    assert [encoder.type for encoder in encoders] == list(MIXED)
    torch.save([encoder.state() for encoder in encoders], file := io.BytesIO())
    loaded = restore_columns(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    shuffled = table(extra=[1] * 4, **{name.upper(): MIXED[name][::-1] for name in reversed(MIXED)})
    assert_allclose(encode(loaded, shuffled)[::-1], encode(encoders, table(**MIXED)))
    assert not encode(loaded, table(**dict.fromkeys(MIXED, pa.nulls(1, pa.string()))))[0, 2:].any()
    with pytest.raises(UserError, match="'number'.*missing from t.csv"):
        encode(loaded, table(other=[1]))


def test_other_rows_teach_nothing():
    longer = table(**{name: [*cells, cells[0], "9" if name == "number" else None] for name, cells in MIXED.items()})
    assert repr(fit_columns(longer, np.arange(6) < 4)) == repr(fit_columns(table(**MIXED), None))


def test_numbers_are_scaled_and_gaps_marked():
    columns = table(c=[1, 3, None])
    assert_allclose(encode(fit_columns(columns, None), columns), [[-1, 0], [1, 0], [0, 1]])
    columns = table(c=np.append(np.random.default_rng(0).lognormal(0, 2, 20_000), 1e30))
    x = encode(fit_columns(columns, None), columns)
    assert 0.8 < x.std() < 1.2 and x.max() == 8 and np.subtract(*np.percentile(x, [75, 25])) > 0.5


def test_rare_flags_are_kept_and_stay_sparse():
    columns = table(a=np.arange(50_000) == 7, b=(np.arange(50_000) == 40_000) * 1.0)
    x = encode_columns(fit_columns(columns, None), columns, 50_000)
    assert isinstance(x, sp.csr_array)
    assert_array_equal(x.nonzero(), [[7, 40_000], [0, 1]])


def test_unseen_values_are_ignored():
    encoders = fit_columns(table(c=["a", "b", "a"], t=["x|y", "x", "x|y"]), None)
    assert [name for _, name in feature_columns(encoders)] == ["c = a", "c = b", "t: x", "t: y"]
    weights = np.array([1, 1 + np.log(4 / 3)])
    expected = [[0, 0, *weights / np.linalg.norm(weights)], [0, 1, 0, 0]]
    assert_allclose(encode(encoders, table(c=["new", "B"], t=["y| x|new", "new"])), expected, rtol=1e-6)


@pytest.mark.parametrize(
    "cells",
    [["x;y", "x", "y;x"], ["x, y", "x", "y, x"], ["['x', 'y']", "['x']", "[]"], [["x", "y"], ["x"], []]],
)
def test_spellings_of_lists(cells):
    assert fit_columns(table(c=cells), None)[0].values == ["x", "y"]


def test_text_is_weighed_as_in_scikit_learn():
    texts = MIXED["text"] + ["day after day after day", "Café by the day"]
    columns = table(c=texts)
    expected = TfidfVectorizer(sublinear_tf=True, token_pattern=r"\w+").fit_transform(texts).toarray()
    assert_allclose(encode(fit_columns(columns, None), columns), expected, rtol=1e-5)


def test_each_type_encodes_one_row_as_it_does_many():
    columns = table(**{name: cells * 60 for name, cells in MIXED.items()})
    encoders = fit_columns(table(**MIXED), None)
    whole = encode(encoders, columns)
    alone = [encoder.transform(columns[encoder.name]) for encoder in encoders]
    assert_allclose(np.hstack([x.toarray() if sp.issparse(x) else x for x in alone]), whole)
    for row in range(4):
        assert_allclose(encode(encoders, table(**{name: [cells[row]] for name, cells in MIXED.items()}))[0], whole[row])


VECTORS = np.random.default_rng(0).integers(1, 5, size=(30, 6)) * [1, 1, 1, 1, 1, 100]


@pytest.mark.parametrize(
    "save",
    [
        lambda row: row.tolist(),
        lambda row: (row / 8).tolist(),
        lambda row: str(row.tolist()),
        lambda row: str(row / 8),
        lambda row: "{" + ",".join(map(str, row)) + "}",
        lambda row: " ".join(map(str, row / 8)),
        lambda row: "|".join(map(str, row)),
    ],
)
def test_a_vector_is_scaled_as_a_whole_however_it_was_saved(save):
    columns = table(v=[*map(save, VECTORS), None])
    x = encode(fit_columns(columns, None), columns)
    centred = VECTORS - VECTORS.mean(0)
    assert_allclose(x[:-1, :-1], centred / centred.std(), atol=1e-5)
    assert x[-1].tolist() == [0] * 6 + [1] and not x[:-1, -1].any()


def test_vectors_of_flags_stay_sparse_and_lists_of_ids_stay_tokens():
    flags = np.eye(12, dtype=bool)
    columns = table(v=flags.tolist())
    x = encode_columns(fit_columns(columns, None), columns, 12)
    assert sp.issparse(x) and pdist(x.toarray()) == pytest.approx(pdist(flags))
    for cells in ([[1, 2], [2], [3, 1]], ["1|2", "2|3", "3|1"]):
        assert fit_columns(table(t=cells), None)[0].values == ["1", "2", "3"]


def test_the_stored_encoder_of_one_component_still_finds_it():
    scale = {"center": 1.0, "spread": 2.0, "squash": False, "mean": 0.0, "deviation": 1.0, "filled": 1.0}
    stored = [
        {"name": "v[0]", "type": "unused", "reason": "it is constant"},
        {"name": "v[1]", "type": "number", "spelling": None, "gaps": True, "cycles": [], **scale},
    ]
    assert encode(restore_columns(stored), table(v=[[0.0, 5.0], None])).tolist() == [[2, 0], [0, 1]]


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        *((name, "category") for name in ("MERCHANT_ID", "storeId", "zip", "Zip Code", "mcc", "card_number")),
        *((name, "number") for name in ("paid", "lines_of_code", "orders_per_zip", "number", "body_mass_index")),
    ],
)
def test_numbers_that_name_things_are_categories(name, kind):
    for cells in ([5411, 5812, 7011] * 4, ["5411", "5812", "7011"] * 4):
        assert fit_columns(table(**{name: cells}), None)[0].type == kind


def test_a_categorys_letter_case_matters_in_short_codes_only():
    clean, typed = ["Red", "Blue", "Red", "Co", "CO"] * 60, ["Red", "Blue", "Red", "Co", "CO"] * 60
    typed[:3], typed[5:7] = ["RED", "blue", "red"], ["red", "BLUE"]
    encoders = fit_columns(table(c=typed), None)
    assert encoders[0].values == ["Blue", "CO", "Co", "Red"]
    expected = encode(fit_columns(table(c=clean), None), table(c=clean))
    assert_array_equal(encode(encoders, table(c=typed)), expected)
    assert_array_equal(encode(encoders, table(c=typed[:9])), expected[:9])


def test_numbers_among_codes_are_categories():
    assert (
        fit_columns(table(c=["738", "320", "CR2", "777", "319", "320 738", "E90 320"] * 4), None)[0].type == "category"
    )


def test_chinese_text_gives_characters_and_pairs():
    (encoder,) = fit_columns(table(c=["我爱北京，天气好", "北京的天气 GNN"]), None)
    assert {"北京", "天气", "爱", "gnn"} <= set(encoder.values) and "京天" not in encoder.values


@pytest.mark.parametrize(
    ("cells", "objective", "classes", "y"),
    [
        (["b", "a", None], "binary", ["a", "b"], [1, 0, -1]),
        (["EU", "NA", "APAC", "NA"], "multiclass", ["APAC", "EU", "NA"], [1, 2, 0, 2]),
        (["TRUE", "false", "true", "NA"], "binary", ["false", "TRUE"], [1, 0, 1, -1]),
        ([True, False, None], "binary", ["false", "true"], [1, 0, -1]),
        (["10", "2.0", "2", None], "binary", ["2", "10"], [1, 0, 0, -1]),
        ([0.0, 2.0, 1.0, 1.0, NAN], "multiclass", ["0", "1", "2"], [0, 2, 1, 1, -1]),
        (["unknown", "1", "2", "Unknown"], "binary", ["1", "2"], [-1, 0, 1, -1]),
        (["unknown", "known"], "binary", ["known", "unknown"], [1, 0]),
        ([-1, 0, 1, 2, 2], "multiclass", ["0", "1", "2"], [-1, 0, 1, 2, 2]),
        ([-1, 0, 1, 1], "multiclass", ["-1", "0", "1"], [0, 1, 2, 2]),
        ([-1, 1], "binary", ["-1", "1"], [0, 1]),
        ([-1, 0, 1, 2.5], "regression", [], [-1, 0, 1, 2.5]),
        (["x|y", "y", None], "multilabel", ["x", "y"], [[1, 1], [0, 1], [NAN, NAN]]),
        (["0,5", "4", "4", "3,5", None], "regression", [], [0.5, 4, 4, 3.5, NAN]),
        ([-10, 1, 1, 2, 10] * 20, "regression", [], [-10, 1, 1, 2, 10] * 20),
    ],
)
def test_the_objective_follows_from_the_column(cells, objective, classes, y):
    for found in (read_labels([column(cells)], None), read_labels([column(cells)], objective, classes)):
        assert found[:2] == (objective, classes)
        assert_array_equal(found[2], y)


def test_several_columns_are_multilabel():
    found = read_labels([column(["yes", None, "no"], "a"), column([0, 1, 1], "b")], None)
    assert found[:2] == ("multilabel", ["a", "b"])
    assert_array_equal(found[2], [[1, 0], [NAN, 1], [0, 1]])


def test_a_mark_for_unlabelled_is_noted_and_can_be_a_class():
    cells, notes = ["a", "b", "unknown"], []
    assert read_labels([column(cells)], None, notes=notes)[1] == ["a", "b"] and "'unknown' in 1 rows" in notes[0]
    assert read_labels([column(cells, declared="category")], None)[1] == cells
    assert read_labels([column(cells)], "multiclass", cells)[2].tolist() == [0, 1, 2]


def test_known_classes_are_kept():
    assert read_labels([column(["b", "new", None])], "binary", ["a", "b"])[2].tolist() == [1, -2, -1]
    assert read_labels([column(["7", "7"])], "binary", ["007", "7"])[2].tolist() == [1, 1]
    assert read_labels([column(["yes"])], "binary", ["false", "true"])[2].tolist() == [1]
    for objective in ("binary", "multilabel", "regression"):
        assert len(read_labels([column(pa.nulls(2, pa.string()))], objective, ["a", "b"])[2]) == 2


@pytest.mark.parametrize(
    ("cells", "objective", "message"),
    [
        (["a", "a", None], None, "only one class"),
        (pa.nulls(2, pa.string()), None, "no labels"),
        (list("abcdeghijk"), None, "10 different values"),
        (["a", "b", "c"], "binary", "3 classes"),
        (["a", "b"], "regression", "row 2: 'a'.*not a number"),
        (["1.5", "2", "oops"], None, "row 4: 'oops'"),
        (["spam", "ham", "NA", "spam"], None, "row 4: 'NA'.*missing label or a class"),
        (["A", "NULL", "B", "A"], None, "row 3: 'NULL'.*missing label or a class"),
        (["spam", "ham", "spam", "Spam"], None, "row 5: 'Spam'.*letter case"),
        (["spam", "ham", "spam", "spam."], None, "row 5: 'spam.'.*full stop"),
    ],
)
def test_bad_targets(cells, objective, message):
    with pytest.raises(UserError, match=message):
        read_labels([column(cells)], objective)
