# Local hooks: they run the tools that `make lint` installs, and download nothing.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: sh -c '"${VENV:-.venv}/bin/ruff" check --force-exclude "$@"' --
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: sh -c '"${VENV:-.venv}/bin/ruff" format --force-exclude "$@"' --
        language: system
        types: [python]
      - id: mypy
        name: mypy
        entry: sh -c '"${VENV:-.venv}/bin/mypy"'
        language: system
        types_or: [python, toml]
        pass_filenames: false
      - id: import-linter
        name: import layers
        entry: sh -c '"${VENV:-.venv}/bin/lint-imports"'
        language: system
        types_or: [python, toml]
        pass_filenames: false
      - id: docs
        name: documentation links and package sizes
        entry: sh -c '"${VENV:-.venv}/bin/pytest" --quiet tests/test_docs.py'
        language: system
        always_run: true
        pass_filenames: false
