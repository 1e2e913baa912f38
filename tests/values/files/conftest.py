import csv
import gzip
import itertools
import json
import re
import sqlite3
import sys
import zipfile

import pandas as pd
import pypdf
import pytest

from invocant.values.files import describe

MODULES = {"pd": pd} | {module.__name__: module for module in (csv, gzip, itertools, json, pypdf, sqlite3, zipfile)}


class Preview:
    def __init__(self, path):
        self.path = path
        self.text = describe(path, "data")
        advised = re.findall(r"^  Read it with (.*)", self.text, re.M)
        assert len(advised) <= 1
        self.expression = advised[0] if advised else None

    def __contains__(self, text):
        return text in self.text

    def __repr__(self):
        return self.text

    def read(self):
        return eval(self.expression, MODULES | {"data": self.path})

    def columns(self):
        """What the advised line gives, with None for a gap."""
        frame = self.read()
        return {name: [None if pd.isna(value) else value for value in frame[name].tolist()] for name in frame}


@pytest.fixture
def preview(tmp_path):
    def make(content, file="t.csv"):
        path = tmp_path / file
        if callable(content):
            content(path)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return Preview(path)

    return make


@pytest.fixture
def without(monkeypatch):
    """Makes libraries look as if they were not installed."""
    return lambda *libraries: [monkeypatch.setitem(sys.modules, library, None) for library in libraries]
