# Promote a run that trained elsewhere. rl-gate is checked out at vendor/rl-gate, as a submodule.
# The server decides the policy: start it with `rl-gate serve --profile release`.
name: Promote
on:
  workflow_dispatch:
    inputs:
      run:
        description: The run's name on the rl-gate server
        required: true
      checkpoint:
        description: The digest of the checkpoint to promote
        required: true
permissions:
  contents: read

jobs:
  promote:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          submodules: true

      - id: gate
        uses: ./vendor/rl-gate
        with:
          run: ${{ inputs.run }}
          checkpoint: ${{ inputs.checkpoint }}
          server: ${{ vars.RL_GATE_SERVER }}
          token: ${{ secrets.RL_GATE_TOKEN }}
          judge: true
          wait: 600

      - run: ./promote.sh "$DIGEST"
        env:
          DIGEST: ${{ steps.gate.outputs.checkpoint-digest }}
