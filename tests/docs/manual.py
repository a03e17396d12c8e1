"""Reading the examples out of the README and the manual, and making a project of them."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
README = ROOT / "README.rst"
DOCS = ROOT / "docs"

HEADING_OR_BLOCK = re.compile(
    r"^(?P<heading>\S.*)\n[-=]{4,}$"
    r"|^\.\. code-block:: (?P<language>\S+)\n(?P<code>(?:\n| {4}.*\n)+)",
    re.MULTILINE,
)
FILE_COMMENT = re.compile(r"(?:\{?#|//) ([\w/]+\.(?:py|html|mjs))\b")


class Example(NamedTuple):
    section: str
    language: str
    code: str

    @property
    def file(self):
        """The file that its first line names."""
        match = FILE_COMMENT.match(self.code)
        return match and match[1]


def examples(page):
    found, section = [], None
    for match in HEADING_OR_BLOCK.finditer(page.read_text()):
        section = match["heading"] or section
        if match["code"]:
            found.append(
                Example(section, match["language"], textwrap.dedent(match["code"]).strip())
            )
    return found


def commands(page, section):
    """The shell commands of a section, in order."""
    blocks = [each for each in examples(page) if (each.section, each.language) == (section, "sh")]
    return [line for each in blocks for line in each.code.replace("\\\n", "").splitlines()]


class Project:
    def __init__(self, directory):
        self.directory = directory
        inherited = ("DJANGO_SETTINGS_MODULE", "PYTEST_ADDOPTS")
        self.environment = {
            **{name: value for name, value in os.environ.items() if name not in inherited},
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]),
            "PYTHONPATH": str(ROOT),
            "no_proxy": "127.0.0.1,localhost",
        }

    def append(self, file, code):
        path = self.directory / file
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a") as source:
            source.write(f"\n{code}\n")

    def add(self, examples):
        for example in examples:
            if example.file:
                self.append(example.file, example.code)

    def run(self, command):
        done = subprocess.run(
            command,
            shell=True,
            cwd=self.directory,
            env=self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert done.returncode == 0, f"{command}\n{done.stdout}"
        return done.stdout
