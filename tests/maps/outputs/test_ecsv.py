import numpy as np

from skysieve.maps.power.ecsv import Columns, read_ecsv, write_ecsv


def test_astropy_reads_back_all_that_is_written(tmp_path):
    values = {
        "ell": np.array([2, 30]),
        "field": np.array(["T", "E B"]),
        'of "µ": {1}, # 😀': np.array([np.nan, 1 / 3e20]),
        "small": np.array([0.1, np.inf], np.float32),
    }
    columns = Columns(values, {"small": "uK2"}, {"share": np.float64(1e-5), "pure": np.True_})
    write_ecsv(columns, tmp_path / "table.ecsv")
    found = read_ecsv(tmp_path / "table.ecsv")
    assert (found.units, found.meta) == (columns.units, columns.meta)
    for name, own in values.items():
        np.testing.assert_array_equal(found.table[name].value, own, strict=True)
    assert found.table["small"].unit == "uK2"


def test_edits_to_the_table_that_a_user_holds_are_not_stored(tmp_path):
    columns = Columns({"cmb": np.array([1.0, 2.0])})
    columns.table["cmb"] *= 10
    write_ecsv(columns, tmp_path / "table.ecsv")
    assert read_ecsv(tmp_path / "table.ecsv").values["cmb"].tolist() == [1, 2]
