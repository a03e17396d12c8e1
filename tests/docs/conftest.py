import shutil

import pytest

from tests.docs.manual import README, Project, commands, examples


@pytest.fixture(scope="session")
def readme_project(tmp_path_factory):
    """A new project, made as the README says."""
    project = Project(tmp_path_factory.mktemp("readme"))
    start_project, start_app, *prepare, _serve, _send = commands(README, "Protect an endpoint")
    project.run(start_project)
    project.run(start_app)
    project.add(examples(README))
    for command in prepare:
        project.run(command)
    return project


@pytest.fixture
def project(readme_project, tmp_path):
    """A copy of it, to add to."""
    return Project(shutil.copytree(readme_project.directory, tmp_path / "project"))
