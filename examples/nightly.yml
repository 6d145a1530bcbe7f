# A nightly triage for GitHub Actions: copy it to .github/workflows/. docs/nightly.md explains it.
# A test runs its triage and summary commands. It has not run on GitHub.
name: Nightly triage

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  triage:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          lfs: true
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Install
        # List this package and the compiler to test there.
        run: python -m pip install --upgrade -r requirements.txt
      # With last night's folder, known bugs need no new search.
      - uses: actions/cache/restore@v5
        with:
          path: triage
          key: triage-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: triage-
      - name: Triage
        run: reduce triage zoo --known known.toml --junit results.xml
      # The summary stays out of the cache, so that a night on which triage cannot start never posts it again.
      - name: Summary
        if: always()
        run: (cat triage/summary.md || echo "The triage did not start. See the log.") >> "$GITHUB_STEP_SUMMARY"; rm -f triage/summary.md
      - uses: actions/cache/save@v5
        if: always()
        with:
          path: triage
          key: triage-${{ github.run_id }}-${{ github.run_attempt }}
      - uses: actions/upload-artifact@v6
        if: always()
        with:
          name: triage
          include-hidden-files: true
          path: |
            triage
            results.xml
