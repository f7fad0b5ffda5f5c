import shutil
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from astropy.table import Table

import skysieve
from skysieve.api.batch import make_plan
from skysieve.api.batch_items import Item, gather_items
from skysieve.api.batch_state import Fingerprint
from skysieve.core.reads import watching


@pytest.fixture
def runs(tmp_path):
    """Four small map sets."""
    skies = (skysieve.simulate_maps(pixels=64, seed=seed) for seed in range(4))
    return [
        sky.write(tmp_path / f"sky{n}", report=False) / "run.toml" for n, sky in enumerate(skies)
    ]


def outcomes(out):
    return Table.read(out / "outcomes.ecsv")["outcome"].tolist()


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def assert_as_local(out, runs):
    for run in runs:
        found = skysieve.read_result(out / f"{run.parent.name}_run")
        np.testing.assert_allclose(
            found.maps["cmb"], skysieve.separate_maps(run).maps["cmb"], atol=1e-3
        )
    assert not list(out.glob(".*partial*"))


@pytest.mark.usefixtures("brisk")
def test_it_passes_a_bad_item_skips_what_is_done_and_notices_changes(
    command, runs, field_files, tmp_path
):
    out, spoilt = tmp_path / "out", runs[1].with_name("030.fits")
    whole = spoilt.read_bytes()
    spoilt.write_bytes(whole[:5000])
    line = "batch", *runs[:3], field_files / "cube.fits", "--catalog", field_files / "catalog.csv"
    line += "--out", out, "--no-report", "--jobs", 1

    def batch(*options):
        return command(*line, *options).status, outcomes(out)

    assert batch() == (1, ["done", "failed", "done", "done"])
    assert "truncated" in Table.read(out / "outcomes.ecsv")["message"][1]
    spoilt.write_bytes(whole)
    shutil.copy(runs[3].with_name("044.fits"), runs[2].parent)
    shutil.copy(runs[3].with_name("030.fits"), runs[2].parent)
    assert batch() == (1, ["skipped", "done", "outdated", "skipped"])
    shutil.copytree(runs[3].parent, runs[2].parent, dirs_exist_ok=True)
    assert batch("--overwrite") == (0, ["skipped", "skipped", "done", "skipped"])
    assert batch("--stars.nonnegative") == (1, ["skipped", "skipped", "skipped", "outdated"])


def test_it_resumes_after_a_kill(runs, tmp_path):
    out = tmp_path / "out"
    line = [
        sys.executable,
        "-m",
        "skysieve",
        "batch",
        *runs,
        "--out",
        out,
        "--jobs",
        "1",
        "--quiet",
    ]
    with subprocess.Popen(line) as first:
        wait_for(lambda: list(out.glob(".sky1_run.partial*")))
        first.kill()
    table = skysieve.run_batch(runs, out, report=False)
    assert table["outcome"].tolist() == ["skipped", "done", "done", "done"]
    assert_as_local(out, runs)


def test_a_dask_cluster_loses_nothing_when_a_worker_is_killed(runs, tmp_path):
    from distributed import LocalCluster

    out, options = tmp_path / "out", {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(
        n_workers=0, processes=False, protocol="tcp", scheduler_port=0, **options
    ) as cluster:
        line = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address]
        line += ["--host", "127.0.0.1", "--nthreads", "1", "--no-nanny", "--no-dashboard"]
        workers = [subprocess.Popen(line, stderr=subprocess.DEVNULL)]
        unfinished = []

        def kill_one_at_work():
            wait_for(lambda: list(out.glob(".*partial*")))
            workers[0].kill()
            unfinished.extend(out.glob(".*partial*"))
            workers.extend(subprocess.Popen(line, stderr=subprocess.DEVNULL) for _ in range(2))

        killer = threading.Thread(target=kill_one_at_work)
        killer.start()
        try:
            table = skysieve.run_batch(runs, out, scheduler=cluster.scheduler_address, report=False)
        finally:
            killer.join()
            for worker in workers:
                worker.kill()
                worker.wait()
    assert unfinished
    assert table["outcome"].tolist() == ["done"] * 4
    assert_as_local(out, runs)


@pytest.mark.parametrize(
    "text",
    [
        "input,catalog\na/x.fits,a/x.csv\nb/run.toml,\n",
        "\ufeffOur survey;\r\n\r\nInput;Catalogue;\r\na/x.fits; a/x.csv;\r\n;;\r\nb/run.toml\r\n",
        '# cubes\ncatalog\tinput\n"a/x.csv"\t"a/x.fits"\n\tb/run.toml',
    ],
)
def test_lists_as_people_save_them(tmp_path, text):
    (tmp_path / "list.csv").write_bytes(text.encode())
    assert gather_items([tmp_path / "list.csv"], None) == [
        Item(tmp_path / "a/x.fits", tmp_path / "a/x.csv", "a_x"),
        Item(tmp_path / "b/run.toml", None, "b_run"),
    ]


def test_other_columns_are_ignored_but_a_misspelt_catalog_is_not(tmp_path):
    path = tmp_path / "list.csv"
    path.write_text('input,remarks\na.fits,"two\nlines"\n')
    assert [item.input.name for item in gather_items([path], None)] == ["a.fits"]
    path.write_text("input,cat\na.fits,a.csv\n")
    with pytest.raises(skysieve.InputError, match="Did you mean 'catalog'"):
        gather_items([path], None)


def test_names_stay_inside_the_folder_and_differ(tmp_path):
    rows = [
        "input,name",
        "a.fits,../../up",
        "b.fits,M 4",
        "c.fits,m/4",
        "d.fits,..",
        "e.fits,summary.json",
    ]
    (tmp_path / "list.csv").write_text("\n".join(rows))
    names = [item.name for item in gather_items([tmp_path / "list.csv"], None)]
    assert len({name.lower() for name in names}) == 5
    assert all(name.replace("_", "").isalnum() for name in names)


def test_every_file_that_an_item_read_or_wrote_counts(patch_files, tmp_path):
    run = shutil.copytree(patch_files, tmp_path / "in") / "run.toml"
    text = run.read_text().replace('"synchrotron"', '"mine"').replace("030.fits", "030.fits[0]")
    run.write_text(text + '\n[mine]\nspectrum = "law.txt"\n')
    ghz = np.geomspace(10, 300, 40)
    np.savetxt(law := run.with_name("law.txt"), np.c_[ghz, ghz**-2.9])
    item, options = Item(run), {"lmax": 300}
    fingerprint = Fingerprint(item, options)
    with watching(fingerprint.add):
        result = skysieve.separate_maps(run)
    out, summary = (
        result.write(tmp_path / "out", report=False),
        {"fingerprint": fingerprint.record()},
    )

    moved = Item(shutil.copytree(run.parent, tmp_path / "moved") / "run.toml")
    assert Fingerprint(moved, options).staleness(out, summary) is None
    assert "settings" in Fingerprint(item, {}).staleness(out, summary)
    np.savetxt(law, np.c_[ghz, ghz**-2.5])
    assert "law.txt" in Fingerprint(item, options).staleness(out, summary)
    (out / "cmb.fits").unlink()
    assert "cmb.fits is gone" in Fingerprint(moved, options).staleness(out, summary)


def test_what_works_alone_works_in_a_batch(field_files, tmp_path):
    cube = shutil.copy(field_files / "cube.fits", tmp_path / "no suffix")
    assert gather_items([cube], None)[0].input == cube
    assert (
        make_plan("out", {"region": "2:30,2:30"}, {}, False, False).stars["region"] == "2:30,2:30"
    )
