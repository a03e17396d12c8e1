from collections import Counter, defaultdict
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from django_idempotency.options import describe_retention
from django_idempotency.routes import Route, write_routes

HEADINGS = ("PATH", "METHODS", "PROTECTION", "RETENTION", "VIEW")
PROTECTIONS = ("required", "optional", "exempt", "unprotected")


class Command(BaseCommand):
    help = "Lists every route that accepts writes as required, optional, exempt or unprotected."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "--fail-on-unprotected",
            action="store_true",
            help="Exit with status 1 if any route is unprotected.",
        )
        parser.add_argument(
            "--exclude",
            action="append",
            default=[],
            metavar="PATTERN",
            help="Leave out routes whose URL name, path or dotted view matches, as in 'admin:*', "
            "'/accounts/*' or 'django.contrib.auth.*'. May be repeated.",
        )

    def handle(self, *args: Any, exclude: list[str], **options: Any) -> None:
        routes = write_routes()
        patterns = [exclude] if isinstance(exclude, str) else exclude  # From call_command().
        rows = _rows([route for route in routes if not any(map(route.matches, patterns))])
        widths = [max(map(len, column)) for column in zip(HEADINGS, *rows, strict=True)]
        for row in (HEADINGS, *rows):
            line = "  ".join(map(str.ljust, row, widths)).rstrip()
            self.stdout.write(line, self.style.WARNING if row[2] == "unprotected" else None)
        counts = Counter(row[2] for row in rows)
        self.stdout.write("\n" + ", ".join(f"{counts[name]} {name}" for name in PROTECTIONS) + ".")
        for pattern in patterns:
            if not any(route.matches(pattern) for route in routes):
                self.stderr.write(f"--exclude {pattern!r} matches no route that accepts writes.")
        if options["fail_on_unprotected"] and counts["unprotected"]:
            raise CommandError(
                f"{counts['unprotected']} unprotected route(s). Guard each, put @require_safe on a "
                "function view that only reads, set idempotency = False on a class, or leave "
                "routes out, as in --exclude 'admin:*'."
            )


def _rows(routes: list[Route]) -> list[tuple[str, ...]]:
    """A route's methods share a row where they are treated alike."""
    methods: dict[tuple[str, ...], dict[str, None]] = defaultdict(dict)
    for route in routes:
        endpoint = route.endpoint
        retention = describe_retention(options.retention) if (options := endpoint.options) else "-"
        methods[route.path, endpoint.protection, retention, route.view_name][endpoint.method] = None
    return [(path, ",".join(names), *rest) for (path, *rest), names in methods.items()]
