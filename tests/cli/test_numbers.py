import numpy as np
import pytest

from ferrule import InputError
from ferrule.cli.inputs.numbers import read_numbers

VALUES = [[1.5, -2, 0.003], [4, 5, 6]]


def read(folder, data, shape=(2, 3), dtype="float32"):
    (folder / "x.txt").write_bytes(data.encode() if isinstance(data, str) else data)
    return read_numbers(folder / "x.txt", np.dtype(dtype), shape, "x")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize(
    "text",
    [
        "1.5\n-2\n3e-3\n4\n5\n6",
        "1.5\t-2\t0.003\t\r\n4\t5\t6\t\r\n\r\n",
        "\n\n1.5, -2, .003,\r4,5,+6\r",
        '"1.5";"-2";"3E-03"\n;;\n4;5;6',
        "sep=;\r\n1.5;-2;0.003\r\n4;5;6",
        "# made by numpy 2\n[[ 1.5 \N{MINUS SIGN}2.  0.003]\n [4.\N{NO-BREAK SPACE}5. 6.]]",
    ],
)
def test_text_as_people_save_it(tmp_path, text, encoding):
    np.testing.assert_array_equal(read(tmp_path, text.encode(encoding)), np.float32(VALUES), strict=True)


@pytest.mark.parametrize(
    ("text", "shape", "dtype", "message"),
    [
        ("1 2 3 4 5", (2, 3), "float32", r"x.txt holds 5 numbers, but 'x' has shape \[2, 3\] and needs 6"),
        ("", ("n", 3), "float32", "holds 0 numbers.*a multiple of 3"),
        ("1 2 3 4", ("n", 3), "float32", "holds 4 numbers.*a multiple of 3"),
        ("1 2 3 4", ("n", None), "float32", "--shape"),
        ("1,5;2,5", (2,), "float32", "holds 4 numbers.*decimals with a point"),
        ("1,5;2,5", ("n",), "float32", "decimal commas"),
        ("1.234,5;2,5", ("n",), "float32", "decimal commas"),
        ('0.5,"1,234.5"', ("n",), "float32", "separate thousands"),
        ("\nx,y\n1.0,2", ("n", 2), "float32", "line 2: 'x' is not a number. If the line is a heading"),
        ("1.0,2\n3,,4", ("n",), "float32", "line 2: a cell is empty"),
        ("1.0,2\n3,\n4,", ("n", 2), "float32", "line 2: a cell is empty"),
        ("1\t2\t3\n4\t\t6", ("n",), "int32", "line 2: a cell is empty"),
        ("1.0,2\n,4", (2, 2), "float32", "holds 3 numbers.*line 2: a cell is empty"),
        ("1,2,\n3,4,", ("n", 3), "int32", "holds 4 numbers, in rows of 2"),
        ('7,8\n101,"2,023"', ("n",), "int64", "line 2, .*2,023.* could be one number"),
        ("101\t2,023", ("n",), "int64", "'2,023' could be one number"),
        ("101;2 023", ("n",), "int64", "'2 023' could be one number"),
        ("0.5,2 023.5", ("n",), "float32", "'2 023.5' could be one number"),
        ("2\N{NO-BREAK SPACE}023\n7", ("n",), "int64", "could be one number"),
        ("1'234.5\n7", ("n",), "float32", "could be one number"),
        ("101;2 023", (2,), "int64", "holds 3 numbers.*could be one number"),
        ("7;12.000", (2,), "int64", "'12.000' may have a point for thousands"),
        ("1.0,#DIV/0!,3", ("n",), "float32", "'#DIV/0!' is not a number"),
        ("1 2\r\n3 four", (4,), "float32", "line 2: 'four' is not a number"),
        ("1\n256", (2,), "uint8", "line 2: '256' does not fit"),
        ("1.5", (1,), "int64", "'1.5' does not fit"),
        ("nan", (1,), "int32", "'nan' does not fit"),
        ("1e39", (1,), "float32", "'1e39' does not fit"),
        ("9223372036854775808", (1,), "int64", "does not fit"),
        (b"1 \xe9", (2,), "float32", "Save it as UTF-8"),
    ],
)
def test_a_bad_file_is_explained(tmp_path, text, shape, dtype, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text, shape, dtype)


def test_the_count_settles_one_free_size(tmp_path):
    assert read(tmp_path, "1 2 3 4 5 6", ("n", 2)).shape == (3, 2)


@pytest.mark.parametrize(
    "text",
    [
        "1 200\n3 400",
        "1,200\n3,400",
        "[1 200; 3 400]",
        "1,200;3,400",
        "1\t200\t\n3\t400\t\n",
        "[[  1, 200],\n [  3, 400]]",
        "[1, 200,\n 3, 400]",
        "1,\n200,\n3,\n400",
        '"1","200"\n"3","400"',
        "1.000 200.000 3.000 400.000",
    ],
)
def test_hundreds_that_are_no_thousands(tmp_path, text):
    assert read(tmp_path, text, ("n",), "int32").tolist() == [1, 200, 3, 400]


def test_points_before_three_digits_are_decimal_between_commas(tmp_path):
    assert read(tmp_path, "1.500,2.250", ("n",)).tolist() == [1.5, 2.25]


def test_a_table_whose_rows_do_not_fit_is_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="rows of 2 numbers, and they are read into rows of 3"):
        assert read(tmp_path, "1 2\n3 4\n5 6", ("n", 3)).tolist() == [[1, 2, 3], [4, 5, 6]]


def test_large_integers_are_exact(tmp_path):
    assert read(tmp_path, "9007199254740993 1.000000e+00", (2,), "int64").tolist() == [2**53 + 1, 1]
