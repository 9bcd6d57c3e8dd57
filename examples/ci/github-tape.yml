# Train, judge the tape, and promote only on a pass. rl-gate is checked out at vendor/rl-gate, as a submodule.
name: Train and promote
on: workflow_dispatch
permissions:
  contents: read

jobs:
  train:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          submodules: true
      - run: ./train.sh # Writes out/run.jsonl and out/final.

      - id: gate
        uses: ./vendor/rl-gate
        with:
          tape: out/run.jsonl
          checkpoint: out/final
          profile: release

      - if: ${{ !cancelled() && steps.gate.outputs.reports }}
        uses: actions/upload-artifact@v4
        with:
          name: rl-gate
          path: ${{ steps.gate.outputs.reports }}

      - run: ./promote.sh out/final "$DIGEST"
        env:
          DIGEST: ${{ steps.gate.outputs.checkpoint-digest }}
