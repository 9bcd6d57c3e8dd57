# Train, judge the tape, and promote only on a pass. rl-gate is checked out at vendor/rl-gate, as a submodule.
stages: [train, gate, promote]

variables:
  GIT_SUBMODULE_STRATEGY: normal

train:
  stage: train
  script: ./train.sh # Writes out/run.jsonl and out/final.
  artifacts:
    paths: [out/]

gate:
  stage: gate
  image: python:3.12
  before_script:
    - pip install ./vendor/rl-gate
  script:
    - rl-gate judge out/run.jsonl --checkpoint out/final --profile release --junit junit.xml --html report.html
  artifacts:
    when: always # A blocked promotion is when the reports are read.
    expose_as: rl-gate report
    paths: [report.html]
    reports:
      junit: junit.xml

promote:
  stage: promote
  script: ./promote.sh out/final
