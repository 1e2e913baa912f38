"""Everyday jobs with the common data libraries run under the default settings, however many cores there are."""

import ast
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.script import play

from invocant import Sandbox
from invocant.sandbox import process
from invocant.sandbox.confine import introspection

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="this is about Linux's limits")

# Each job's code, and the value of its last line. `sales` is a CSV file: see the fixture.
JOBS = {
    "scikit-learn clusters": (
        """
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score
points, truth = make_blobs(3000, centers=[(0, 0), (20, 0), (0, 20)], random_state=0)
float(adjusted_rand_score(truth, KMeans(3, n_init=5, random_state=0).fit_predict(points)))
""",
        1.0,
    ),
    "scikit-learn on every core": (
        """
from sklearn.datasets import make_blobs
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
points, truth = make_blobs(600, centers=[(0, 0), (20, 20)], random_state=0)
search = GridSearchCV(LogisticRegression(), {"tol": [1e-2, 1e-3, 1e-4]}, n_jobs=4).fit(points, truth)
models = RandomForestClassifier(20, n_jobs=-1), KNeighborsClassifier(n_jobs=-1), HistGradientBoostingClassifier()
[round(float(cross_val_score(model, points, truth, cv=3, n_jobs=-1).mean()), 1) for model in (search, *models)]
""",
        [1.0, 1.0, 1.0, 1.0],
    ),
    "statsmodels regression": (
        """
import pandas as pd, statsmodels.formula.api as smf
fit = smf.ols("amount ~ units + C(region)", pd.read_csv(sales)).fit()
[round(float(fit.params["units"]), 6), "R-squared" in fit.summary().as_text()]
""",
        [2.5, True],
    ),
    "statsmodels forecast": (
        """
import numpy as np
from statsmodels.tsa.arima.model import ARIMA
series = [0.0]
for shock in np.random.default_rng(0).normal(size=3000):
    series.append(0.6 * series[-1] + shock)
fit = ARIMA(series, order=(1, 0, 0)).fit()
[round(float(fit.arparams[0]), 1), round(float(fit.forecast(50)[-1]))]
""",
        [0.6, 0],
    ),
    "DuckDB on a file": (
        """
import duckdb
duckdb.sql(f"copy (from read_csv('{sales}')) to 'sales.parquet'")
dict(duckdb.sql("select region, sum(amount) from 'sales.parquet' group by all").fetchall())
""",
        {"north": 5000.0, "south": 6250.0},
    ),
    "DuckDB with pandas and several databases": (
        """
import duckdb, pandas as pd
frame = pd.read_csv(sales)
connections = [duckdb.connect(f"{n}.duckdb") for n in range(8)]
for connection in connections:
    connection.register("frame", frame)
    connection.execute("create table t as select range % 10 as units from range(300000)")
[int(connection.sql("select count(*) n from t join frame using (units) where units = 3").df().n[0])
 for connection in connections]
""",
        [30_000 * 100] * 8,
    ),
    "polars eager": (
        """
import polars as pl
table = pl.read_csv(sales)
table.write_parquet("polars.parquet")
totals = pl.read_parquet("polars.parquet").group_by("region").agg(pl.col("amount").sum())
dict(totals.to_pandas().itertuples(index=False))
""",
        {"north": 5000.0, "south": 6250.0},
    ),
    "polars streaming": (
        """
import polars as pl
keys = pl.LazyFrame({"key": pl.int_range(2_000_000, eager=True)}).with_columns(units=pl.col("key") % 10)
keys.join(pl.scan_csv(sales).unique(), on="units").sort("key").sink_parquet("joined.parquet")
doubled = pl.col("units").map_batches(lambda units: units * 2, return_dtype=pl.Int64)
pl.scan_parquet("joined.parquet").select(doubled.sum()).collect(engine="streaming").item()
""",
        18_000_000,
    ),
    "matplotlib": (
        """
import matplotlib.pyplot as plt, pandas as pd
figure, (left, right) = plt.subplots(1, 2, figsize=(6, 3), dpi=100, layout="constrained")
pd.read_csv(sales).groupby("region").amount.sum().plot.bar(ax=left, color="red", title="Größe $x^2$")
right.imshow([[0, 1], [1, 0]])
for kind in "png", "svg", "pdf":
    figure.savefig(f"chart.{kind}")
pixels = plt.imread("chart.png")
[list(pixels.shape), bool((pixels == (1, 0, 0, 1)).all(axis=2).sum() > 5000), open("chart.pdf", "rb").read(4)]
""",
        [[300, 600, 4], True, b"%PDF"],
    ),
    "openpyxl": (
        """
import openpyxl, openpyxl.chart, pandas as pd
pd.read_csv(sales).to_excel("sales.xlsx", sheet_name="Sales", index=False)
book = openpyxl.load_workbook("sales.xlsx")
summary = book.create_sheet("Summary")
summary["A1"] = "=SUM(Sales!C:C)"
chart = openpyxl.chart.BarChart()
chart.add_data(openpyxl.chart.Reference(book["Sales"], 3, 2, 3, 11))
summary.add_chart(chart, "C1")
book.save("sales.xlsx")
formula = openpyxl.load_workbook("sales.xlsx", read_only=True)["Summary"]["A1"].value
[float(pd.read_excel("sales.xlsx").amount.sum()), formula]
""",
        [11250.0, "=SUM(Sales!C:C)"],
    ),
    "pypdf": (
        """
import pypdf
from matplotlib.figure import Figure
writer = pypdf.PdfWriter()
for number in 1, 2:
    page = Figure()
    page.text(0.1, 0.5, f"Invoice {number}")
    page.savefig("page.pdf")
    writer.append("page.pdf")
writer.encrypt("word", algorithm="AES-256")
writer.write("both.pdf")
[page.extract_text() for page in pypdf.PdfReader("both.pdf", password="word").pages]
""",
        ["Invoice 1", "Invoice 2"],
    ),
    "Pillow": (
        """
from PIL import Image, ImageDraw, ImageFilter, ImageFont
image = Image.new("RGB", (2000, 1000), "white")
ImageDraw.Draw(image).text((10, 10), "Draft", fill="black", font=ImageFont.load_default(400))
image = image.filter(ImageFilter.GaussianBlur(2))
image.thumbnail((200, 200))
found = []
for kind in "png", "jpg", "webp", "tiff", "gif", "avif":
    image.save(f"small.{kind}")
    grey = Image.open(f"small.{kind}").convert("L")
    found.append([*grey.size, grey.getextrema()[0] < 50, grey.getpixel((199, 99)) > 240])
found
""",
        [[200, 100, True, True]] * 6,
    ),
    "SQLite": (
        """
import pandas as pd, sqlite3
db = sqlite3.connect("sales.db")
db.executescript("pragma journal_mode = wal; pragma temp_store = file; pragma cache_size = 10")
pd.read_csv(sales).to_sql("sales", db)
db.executescript('''
create table pairs as select a.region, a.amount + b.amount as amount from sales a, sales b where b.units = 0;
create index by_amount on pairs (amount);
vacuum;
''')
dict(db.execute("select region, sum(amount) / 100 from pairs group by region"))
""",
        {"north": 5000.0, "south": 6250.0},
    ),
}


@pytest.fixture
def sales(tmp_path):
    """1,000 rows. The north sells 0, 2, 4, 6 and 8 units in turn and the south one more, at 2.5 each."""
    rows = [f"{('north', 'south')[n % 2]},{n % 10},{n % 10 * 2.5}" for n in range(1000)]
    (tmp_path / "sales.csv").write_text("\n".join(["region,units,amount", *rows]))
    return tmp_path / "sales.csv"


@pytest.fixture
def many_cores(tmp_path, monkeypatch):
    if not shutil.which("gcc"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs gcc")
    library = tmp_path / "many_cores.so"
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", library, Path(__file__).with_name("many_cores.c")], check=True)
    monkeypatch.setitem(process.ENVIRONMENT, "LD_PRELOAD", str(library))
    process._shut_down()
    yield
    process._shut_down()


def results(jobs, *options, **inputs):
    """Run each job as a cell of one sandbox. None may print anything, such as a warning."""
    cells = []
    for code in jobs:
        tree = ast.parse(code)
        *steps, last = tree.body
        cells.append("\n".join([*map(ast.unparse, steps), f"found_by_jobs.append({ast.unparse(last)})"]))
    replies = ["found_by_jobs = []", *cells, "return found_by_jobs"]
    found, feedback = play(replies, *options, task="Run them", **inputs)
    assert not [text for text in feedback[1:] if re.search("Error|Warning|jemalloc", text)]
    return found


@pytest.mark.parametrize("name", JOBS)
def test_a_typical_job_gives_the_right_answer(name, sales):
    code, expected = JOBS[name]
    assert results([code], sales=sales) == [expected]


@linux_only
def test_all_the_jobs_fit_in_one_sandbox_on_a_machine_with_64_cores(many_cores, sales):
    codes, expected = zip(*JOBS.values(), strict=True)
    cores, *found, room = results(["import os\nos.cpu_count()", *codes, "len(bytes(1 << 30))"], sales=sales)
    assert (cores, found, room) == (64, list(expected), 1 << 30)


def test_every_core_can_be_asked_for_with_processes_granted_too():
    code, expected = JOBS["scikit-learn on every core"]
    assert results([code], Sandbox(subprocess=True)) == [expected]


@linux_only
def test_duckdb_spills_to_disk_to_stay_within_the_memory_limit():
    code = """
import duckdb
duckdb.sql("create table t as select range as n, repeat('x', 1000) || range as text from range(1200000)")
duckdb.sql("select sum(length(text) > 1000) from t").fetchall()[0][0]
"""
    assert results([code], Sandbox(memory="1GB")) == [1_200_000]


def test_a_program_that_model_code_starts_can_use_duckdb():
    code = """
import subprocess, sys
subprocess.check_output([sys.executable, "-c", "import duckdb; print(duckdb.sql('select 42').fetchall())"], text=True)
"""
    assert results([code], Sandbox(subprocess=True)) == ["[(42,)]\n"]


@linux_only
def test_the_sandbox_can_read_about_itself():
    code = """
import os, psutil
[psutil.Process().memory_info().rss > 0, "[stack]" in open("/proc/self/maps").read(), open("/proc/self/cgroup").read()]
"""
    assert results([code]) == [[True, True, Path("/proc/self/cgroup").read_text()]]


@linux_only
def test_the_limits_of_its_control_group_are_readable_but_not_the_members():
    if not (files := introspection.limit_files()):
        pytest.skip("this machine sets no limits")
    code = """
import os
try:
    members = open(os.path.dirname(files[0]) + "/cgroup.procs").read()
except PermissionError:
    members = None
[members, *(open(file).read() for file in files)]
"""
    assert results([code], files=list(files)) == [[None, *(Path(file).read_text() for file in files)]]
