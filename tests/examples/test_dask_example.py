import re
import subprocess
import sys

from tests.support import ROOT


def test_shards_are_spread_over_workers_and_match_one_session(tmp_path):
    command = [sys.executable, ROOT / "examples" / "dask_batches.py", "--workers", "2"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    counts = [int(count) for count in re.findall(r"Worker \S+ ran (\d+) shards", done.stdout)]
    assert (len(counts), sum(counts)) == (2, 16)
    assert "All 2000 rows match" in done.stdout
