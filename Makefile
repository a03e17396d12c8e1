# Each target sets up an environment of its own. PYTHON must be 3.11 or later.
PYTHON ?= python3
TEST_ENV ?= .venv-test

# The tests start hundreds of processes, and each would otherwise compile Django again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: test demo soak bench docs lint matrix clean

# ARGS=--all is CI's longer run. ARGS="sqlite -- -k replay" narrows it, and ARGS=--help says more.
test: $(TEST_ENV)/ready
	$(TEST_ENV)/bin/python -m tests.run $(ARGS)

# On SQLite, or on the server that DATABASE_URL names.
demo: .venv-demo/ready
	cd sampleproject && ../.venv-demo/bin/python -m demo

soak: $(TEST_ENV)/ready
	SOAK_REQUESTS=100000 $(TEST_ENV)/bin/python -m tests.run --verbose postgresql \
		-- --all -k test_soak -s

bench: .venv-bench/ready
	.venv-bench/bin/python -m benchmarks $(ARGS)

docs: .venv-tox/ready
	.venv-tox/bin/tox run --no-list-dependencies -e docs

lint: .venv-tox/ready
	.venv-tox/bin/tox run --no-list-dependencies -m lint

# The built wheel on other Pythons and Djangos, with the oldest libraries, and with no extras.
matrix: .venv-tox/ready
	.venv-tox/bin/tox run-parallel --no-list-dependencies --parallel 2 --parallel-no-spinner -m matrix $(ARGS)

clean:
	rm -rf .venv-* .tox build dist docs/_build *.egg-info

$(TEST_ENV)/ready: setup.cfg requirements/pytest.txt requirements/test.txt sampleproject/requirements.txt
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install -qq -e ".[celery,drf,ninja,openapi,postgres]" \
		-r requirements/test.txt -r sampleproject/requirements.txt
	@$(@D)/bin/pip install mysqlclient >$(@D)/mysqlclient.log 2>&1 || echo \
		"mysqlclient did not build ($(@D)/mysqlclient.log), so most MariaDB and MySQL tests cannot run."
	@touch $@

.venv-demo/ready: setup.cfg sampleproject/requirements.txt
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install -qq --no-compile -e . -r sampleproject/requirements.txt
	@touch $@

.venv-bench/ready: setup.cfg benchmarks/requirements.txt
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install -qq -e . -r benchmarks/requirements.txt
	@touch $@

.venv-tox/ready: requirements/tox.txt
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install -qq -r $<
	@touch $@
