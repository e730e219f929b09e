set positional-arguments

export PATH := justfile_directory() / ".venv/bin:" + env("PATH")

[private]
default:
    @just --list --unsorted

# Install the project and its development tools into .venv, and again after changing native/
setup:
    python3 -m venv .venv
    .venv/bin/python -m pip install --editable '.[dev]'

# Run the tests; arguments go to pytest
test *arguments:
    python -m pytest -n auto "$@"

# Run the tests in .venv-floors, with the oldest Python and dependencies that pyproject.toml allows
floors *arguments:
    python3.11 -m venv --clear .venv-floors
    .venv-floors/bin/python -m pip install --quiet uv
    .venv-floors/bin/uv pip install --python .venv-floors --resolution lowest-direct \
        --all-extras --requirements pyproject.toml --editable .
    PATH="$PWD/.venv-floors/bin:$PATH" python -m pytest -n auto "$@"

# Check style, formatting and types
lint:
    ruff check
    ruff format --check
    clang-format --dry-run --Werror native/*pp native/jpeg/*pp tests/native/*pp
    mypy

# Generate a small dataset, index it and load batches from it
demo *arguments:
    python -m framedex demo "$@"

# Run the benchmarks
bench *arguments:
    python -m benchmarks "$@"
