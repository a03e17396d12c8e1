"""Throwaway servers on loopback. Each is a context manager that yields an object with a ``url``."""

import os
import pwd
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.processes import Process, free_port, is_listening
from tests.support.programs import Unavailable, mysqld, program, require_driver

__all__ = [
    "Unavailable",
    "free_port",
    "mariadb",
    "mysql",
    "pgbouncer",
    "postgresql",
    "postgresql_replica",
    "rabbitmq",
    "redis",
]


class Server:
    """A port, a directory, and the process that serves from them."""

    url_template = ""
    stop_signal = signal.SIGKILL

    def __init__(self, directory):
        self.directory = directory
        self.data = directory / "data"
        self.log = directory / "log"
        self.port = free_port()
        self.url = self.url_template.format(port=self.port)
        self.command = self.process = None
        self.options = {"cwd": directory}
        if os.geteuid() == 0:  # Database servers refuse to run as root.
            nobody = pwd.getpwnam("nobody")
            os.chown(directory, nobody.pw_uid, nobody.pw_gid)
            self.options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    @classmethod
    @contextmanager
    def temporary(cls):
        with tempfile.TemporaryDirectory(prefix="idempotency-") as directory:
            server = cls(Path(directory))
            try:
                yield server
            finally:
                server.stop()

    def prepare(self, *command):
        done = subprocess.run(command, capture_output=True, text=True, **self.options)
        if done.returncode:
            raise RuntimeError(f"{command[0]} failed:\n{done.stdout}{done.stderr}")

    def start(self, *command):
        """Without a command, start again as before."""
        self.command = command or self.command
        self.process = Process(self.command, self.log, **self.options)
        self.process.wait_until(self.is_ready, "it accepts connections")

    def stop(self):
        if self.process:
            self.process.stop(self.stop_signal)

    def is_ready(self):
        return is_listening(self.port)


class PostgreSQL(Server):
    url_template = "postgres://postgres@127.0.0.1:{port}/postgres"
    stop_signal = signal.SIGQUIT
    modes = {"fast": signal.SIGINT, "immediate": signal.SIGQUIT}

    def serve(self, config):
        config = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": "",
            "fsync": "off",
            "full_page_writes": "off",
            "max_connections": 200,
            "timezone": "UTC",
            **config,
        }
        settings = [f"--{name}={value}" for name, value in config.items()]
        self.start(postgresql_program("postgres"), "-D", self.data, *settings)

    def restart(self, mode="fast"):
        """The modes are pg_ctl's. "immediate" is a crash, with recovery at the next start."""
        self.process.stop(self.modes[mode])
        self.start()

    def is_ready(self):
        status = self.data / "postmaster.pid"
        lines = status.read_text().split() if status.exists() else []
        return lines[:1] == [str(self.process.popen.pid)] and lines[-1] == "ready"


class PgBouncer(Server):
    url_template = PostgreSQL.url_template


class MySQL(Server):
    url_template = "mysql://root@127.0.0.1:{port}/idempotency"

    def serve(self, binary, *options):
        setup = self.directory / "setup.sql"
        setup.write_text("CREATE DATABASE IF NOT EXISTS idempotency;\n")
        self.start(
            binary,
            "--no-defaults",
            f"--datadir={self.data}",
            f"--socket={self.directory / 'socket'}",
            f"--init-file={setup}",
            f"--port={self.port}",
            "--bind-address=127.0.0.1",
            "--character-set-server=utf8mb4",
            "--innodb-doublewrite=0",
            "--innodb-file-per-table=0",
            "--innodb-flush-log-at-trx-commit=0",
            "--innodb-flush-method=nosync",
            "--performance-schema=0",
            "--skip-log-bin",
            *options,
        )

    def is_ready(self):
        return "ready for connections" in self.process.output()


class Redis(Server):
    url_template = "redis://127.0.0.1:{port}/0"


class RabbitMQ(Server):
    url_template = "amqp://guest:guest@127.0.0.1:{port}//"


def postgresql_program(name):
    # Beside initdb, so that all are of one version.
    return program("initdb").resolve().with_name(name)


@contextmanager
def postgresql(**config):
    """``config`` is as in postgresql.conf."""
    initdb = postgresql_program("initdb")
    with PostgreSQL.temporary() as server:
        options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C"]
        server.prepare(initdb, "--no-sync", *options, server.data)
        server.serve(config)
        yield server


@contextmanager
def postgresql_replica(primary):
    """A hot standby that streams from ``primary``."""
    with PostgreSQL.temporary() as server:
        options = ["--no-sync", "--checkpoint=fast", "--write-recovery-conf"]
        backup = postgresql_program("pg_basebackup")
        server.prepare(backup, *options, "-d", primary.url, "-D", server.data)
        server.serve({})
        yield server


@contextmanager
def pgbouncer(upstream):
    """Every database of the PostgreSQL server ``upstream``, in transaction mode."""
    binary = program("pgbouncer")
    with PgBouncer.temporary() as server:
        config = server.directory / "pgbouncer.ini"
        config.write_text(
            "[databases]\n"
            f"* = host=127.0.0.1 port={upstream.port} user=postgres\n"
            "[pgbouncer]\n"
            "listen_addr = 127.0.0.1\n"
            f"listen_port = {server.port}\n"
            "unix_socket_dir =\n"
            "auth_type = any\n"
            "pool_mode = transaction\n"
            "default_pool_size = 40\n"
            "max_client_conn = 200\n"
            # Otherwise a lone client keeps getting one server, and session state seems to work.
            "server_round_robin = 1\n"
        )
        server.start(binary, config)
        yield server


@contextmanager
def mariadb(*options, needs_mysqlclient=True):
    """``options`` go on the server's command line."""
    binary, install = program("mariadbd"), program("mariadb-install-db")
    if needs_mysqlclient:
        require_driver("MySQLdb", "mysqlclient")
    with MySQL.temporary() as server:
        server.prepare(
            install,
            "--no-defaults",
            f"--datadir={server.data}",
            "--auth-root-authentication-method=normal",
            "--innodb-flush-method=nosync",
            "--debug-no-sync",
            "--skip-test-db",
        )
        server.serve(binary, "--debug-no-sync", *options)
        yield server


@contextmanager
def mysql(*options, needs_mysqlclient=True):
    """``options`` go on the server's command line."""
    binary = mysqld()
    if needs_mysqlclient:
        require_driver("MySQLdb", "mysqlclient")
    with MySQL.temporary() as server:
        server.prepare(
            binary,
            "--no-defaults",
            "--initialize-insecure",
            f"--datadir={server.data}",
            "--innodb-flush-method=nosync",
        )
        server.serve(binary, "--mysqlx=0", *options)
        yield server


@contextmanager
def redis(*options):
    binary = program("redis-server")
    with Redis.temporary() as server:
        server.start(binary, "--bind", "127.0.0.1", "--port", server.port, "--save", "", *options)
        yield server


@contextmanager
def rabbitmq():
    # The program on Debian's PATH is a wrapper that switches to the machine's own installation.
    binary, epmd = Path("/usr/lib/rabbitmq/bin/rabbitmq-server"), program("epmd")
    if not binary.exists():
        raise Unavailable("rabbitmq-server is not installed")
    with Server.temporary() as names, RabbitMQ.temporary() as server:
        # Erlang would otherwise start a name server that listens everywhere, and leave it running.
        names.start(epmd, "-address", "127.0.0.1", "-port", names.port)
        settings = {
            "NODENAME": f"test{server.port}@localhost",
            "NODE_IP_ADDRESS": "127.0.0.1",
            "NODE_PORT": server.port,
            "DIST_PORT": free_port(),
            "MNESIA_BASE": server.data,
            "LOG_BASE": server.directory,
            "CONFIG_FILE": server.directory / "none",
            "CONF_ENV_FILE": server.directory / "none",
            "ENABLED_PLUGINS_FILE": server.directory / "plugins",
        }
        server.options["env"] = {
            "PATH": os.environ["PATH"],
            "HOME": str(server.directory),
            "LANG": "C.UTF-8",
            "ERL_EPMD_PORT": str(names.port),
            "ERL_FLAGS": "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1} +sbwt none",
            **{f"RABBITMQ_{name}": str(value) for name, value in settings.items()},
        }
        server.start(binary)
        yield server
