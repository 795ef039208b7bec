name: CI
on: [push, pull_request]
permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    container:
      image: python:3.13-trixie
      options: --privileged # The tests of a full disk mount a small one.
    env:
      GREENFLY_TEST_NO_SKIPS: "" # The test data is not in the repository, so the tests that need it are skipped.
    steps:
      - uses: actions/checkout@v4
      - name: Install micromamba
        run: >-
          curl -fsSL https://github.com/mamba-org/micromamba-releases/releases/latest/download/micromamba-linux-64
          -o /usr/local/bin/micromamba && chmod +x /usr/local/bin/micromamba
      - run: git config --global --add safe.directory "$PWD" && .ci/run

  compose:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - run: docker compose up --build --wait
      - name: Attack the sample photo
        shell: bash
        run: |
          curl -fsS localhost:8000/static/samples/espresso.png -o sample.png
          curl -fsS -F image=@sample.png 'localhost:8000/attack?inline=false' | jq --exit-status .result.success
      - if: failure()
        run: docker compose logs
