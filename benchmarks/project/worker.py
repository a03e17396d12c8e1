"""A contender's process. Each line of input names a function to call, and gets a line of JSON."""

import json
import sys

import django
from django.utils.module_loading import import_string

if __name__ == "__main__":
    django.setup()
    for line in sys.stdin:
        name, arguments = json.loads(line)
        print(json.dumps(import_string(f"benchmarks.project.{name}")(**arguments)), flush=True)
