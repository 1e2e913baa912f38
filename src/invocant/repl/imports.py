"""What models use without importing it. Each name has one usual meaning, which `datetime` has not."""

import ast
import re
from collections.abc import Container

_MODULES = "asyncio collections csv itertools json math os re statistics"
_ADVISED = "gzip pypdf sqlite3 zipfile"  # by the previews of files
_ALIASES = {"np": "numpy", "pd": "pandas", "pl": "polars", "plt": "matplotlib.pyplot", "sm": "statsmodels.api"}
_MEMBERS = {
    "collections": "Counter defaultdict",
    "pathlib": "Path",
    "scipy": "stats",
    "scipy.stats": "chi2_contingency f_oneway kendalltau kruskal kstest linregress mannwhitneyu normaltest pearsonr"
    " shapiro spearmanr ttest_1samp ttest_ind ttest_rel zscore",
    "sklearn.cluster": "KMeans",
    "sklearn.ensemble": "RandomForestClassifier RandomForestRegressor",
    "sklearn.impute": "SimpleImputer",
    "sklearn.linear_model": "LinearRegression LogisticRegression",
    "sklearn.metrics": "accuracy_score f1_score mean_absolute_error mean_squared_error r2_score",
    "sklearn.model_selection": "cross_val_score train_test_split",
    "sklearn.preprocessing": "LabelEncoder MinMaxScaler OneHotEncoder StandardScaler",
    "sklearn.tree": "DecisionTreeClassifier DecisionTreeRegressor",
}
STATEMENTS = {name: f"import {name}" for name in f"{_MODULES} {_ADVISED}".split()}
STATEMENTS |= {alias: f"import {module} as {alias}" for alias, module in _ALIASES.items()}
STATEMENTS |= {name: f"from {module} import {name}" for module, names in _MEMBERS.items() for name in names.split()}
_USED = re.compile(r"(?<![\w.])\w++(?=[.(])")  # compiled once in the zygote, and not in every sandbox
_IF_UNBOUND = "try: {!r} in globals() or exec({!r}, globals())\nexcept ImportError: pass"


def implied(source: str, bound: Container[str]) -> list[ast.stmt]:
    """Statements that import what a cell uses and does not bind, unless a variable has that name by then."""
    used = STATEMENTS.keys() & _USED.findall(source)
    names = sorted(name for name in used if name not in bound)
    return [ast.parse(_IF_UNBOUND.format(name, STATEMENTS[name])).body[0] for name in names]
