# Needs a self-hosted Linux runner labelled `gpu`, and a baseline: see docs/sign-off.md.
name: Nightly GPU conformance

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

# Two runs on one GPU would take each other's memory.
concurrency:
  group: nightly-gpu

defaults:
  run:
    shell: bash

jobs:
  conformance:
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 150
    env:
      EXTRA: ${{ vars.CONFORMANCE_EXTRA || 'cuda13' }}
      BASELINE: ${{ vars.CONFORMANCE_BASELINE || 'reports/baseline' }}
      EXPECTATIONS: ${{ vars.CONFORMANCE_EXPECTATIONS }}
      REPORT: reports/latest
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false

      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"

      - name: Install
        run: |
          python -m venv --clear "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/pip" install ".[$EXTRA]"
          echo "$RUNNER_TEMP/venv/bin" >> "$GITHUB_PATH"

      - name: Check the stack
        run: conformance doctor --backend cuda

      # --max-time ends the run before the job's own limit does, which leaves time to keep the report.
      - name: Run the nightly tier
        id: run
        run: |
          conformance run --backend cuda --tier nightly --max-time 7200 --report-dir "$REPORT" \
            ${EXPECTATIONS:+--expectations "$EXPECTATIONS"}

      - name: Verify that the run is whole
        run: conformance verify "$REPORT" --tier nightly

      - name: Publish the summary
        if: ${{ !cancelled() && steps.run.outcome != 'skipped' }}
        run: cat "$REPORT/summary.md" >> "$GITHUB_STEP_SUMMARY"

      - name: Diff against the pinned baseline
        if: ${{ !cancelled() && steps.run.outcome != 'skipped' }}
        run: |
          if [ ! -f "$BASELINE/report.json" ]; then
            echo "::error::No baseline in $BASELINE. Pin this run's report there: see docs/sign-off.md."
            exit 1
          fi
          conformance diff "$BASELINE" "$REPORT" --format markdown | tee "$REPORT/diff.md" "$GITHUB_STEP_SUMMARY"

      - name: Keep the report
        if: ${{ always() && steps.run.outcome != 'skipped' }}
        uses: actions/upload-artifact@v4
        with:
          name: conformance-report-${{ github.run_attempt }}
          path: ${{ env.REPORT }}
          if-no-files-found: error
