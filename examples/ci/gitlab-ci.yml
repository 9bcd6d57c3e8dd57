# Train, judge the tape, and promote only on a pass. rl-gate is checked out at vendor/rl-gate, as a submodule.
stages: [train, gate, promote]

variables:
  GIT_SUBMODULE_STRATEGY: normal
  # Storage that all three jobs mount. A job's artifacts are limited to 100 MB by default, and 1 GB on GitLab.com.
  RUN_DIR: /mnt/runs/$CI_PIPELINE_ID

train:
  stage: train
  script: ./train.sh "$RUN_DIR" # Writes run.jsonl and final/ there.

gate:
  stage: gate
  image: python:3.12
  before_script:
    - pip install ./vendor/rl-gate
  script:
    - >-
      rl-gate judge "$RUN_DIR/run.jsonl" --checkpoint "$RUN_DIR/final" --profile release
      --junit junit.xml --html report.html
  artifacts:
    when: always # A blocked promotion is when the reports are read.
    expose_as: rl-gate report
    paths: [report.html]
    reports:
      junit: junit.xml

promote:
  stage: promote
  image: python:3.12
  before_script:
    - pip install ./vendor/rl-gate
  script:
    # Unlike an artifact, these files can change after the gate, as when `train` is retried.
    - rl-gate judge "$RUN_DIR/run.jsonl" --checkpoint "$RUN_DIR/final" --profile release
    - ./promote.sh "$RUN_DIR/final"
