import numpy as np
from astropy.table import Table

from skysieve.core.ecsv import read_ecsv, write_ecsv


def test_astropy_reads_back_all_that_is_written(tmp_path):
    values = {
        "ell": np.array([2, 30]),
        "field": np.array(["T", "E B"]),
        'of "µ": {1}, # 😀': np.array([np.nan, 1 / 3e20]),
        "small": np.array([0.1, np.inf], np.float32),
    }
    write_ecsv(Table(values, units={"small": "uK2"}, meta={"pure": True}), tmp_path / "table.ecsv")
    found = read_ecsv(tmp_path / "table.ecsv")
    for name, own in values.items():
        np.testing.assert_array_equal(found[name].value, own, strict=True)
    assert (found["small"].unit, found.meta) == ("uK2", {"pure": True})
