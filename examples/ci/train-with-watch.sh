#!/usr/bin/env bash
#SBATCH --job-name=train
#SBATCH --gpus=1
#
# Run a trainer, stop it once its run is beyond saving or idle, and exit 0 only if the run may be promoted.
#
#   train-with-watch.sh TAPE COMMAND...
#   sbatch train-with-watch.sh TAPE srun COMMAND...
#
# POLICY        a policy file
# PROFILE       the profile to judge under; release, to promote
# CHECKPOINT    the files to promote
# REPORTS       the folder for the reports (default: rl-gate-reports)
# IDLE_TIMEOUT  the whole seconds for which the tape may stand still, start-up included (default: 1800)
# GRACE         the whole seconds that the trainer gets to end by itself, and again after SIGTERM (default: 30)
set -uo pipefail
set -m # Each job gets a process group, so that the trainer's workers are stopped with it.

if (($# < 2)); then
  echo "usage: $0 TAPE COMMAND..." >&2
  exit 2
fi
tape=$1 reports=${REPORTS:-rl-gate-reports} idle_timeout=${IDLE_TIMEOUT:-1800} grace=${GRACE:-30}
shift
if [[ ! $idle_timeout$grace =~ ^[0-9]+$ ]]; then
  echo "$0: IDLE_TIMEOUT and GRACE must be whole seconds." >&2
  exit 2
fi

is_running() { kill -0 "$1" 2>/dev/null; }
tape_size() { if [[ -e $tape ]]; then wc -c <"$tape"; else echo 0; fi; }
tape_has_grown() { (($(tape_size) != size_at_start)); }

give_grace() {
  local deadline=$((SECONDS + grace))
  while is_running "$trainer" && ((SECONDS < deadline)); do sleep 0.2; done
}

slurm_steps() {
  [[ -z ${SLURM_JOB_ID:-} ]] || squeue --noheader --steps --jobs="$SLURM_JOB_ID" --format=%i | grep -E '\.[0-9]+$'
}

# srun answers SIGTERM by sending SIGKILL to its tasks, so Slurm is asked to signal them first.
stop_slurm_steps() {
  local step signalled=false
  for step in $(slurm_steps); do
    grep -qxF -- "$step" <<<"$steps_at_start" || { scancel --signal=TERM "$step" && signalled=true; }
  done
  $signalled && give_grace
}

stop_jobs() {
  [[ -z $watcher ]] || kill -TERM -- "-$watcher" 2>/dev/null
  stop_slurm_steps
  kill -TERM -- "-$trainer" 2>/dev/null && give_grace
  kill -KILL -- "-$trainer" 2>/dev/null
}

rm -f -- "$reports"/{verdict.json,report.html,junit.xml}
size_at_start=$(tape_size) steps_at_start=$(slurm_steps) watcher='' watched=0 stopped=false
"$@" </dev/null &
trainer=$!
trap 'stop_jobs; exit 143' INT TERM HUP

# Until the trainer writes, a resumed tape still ends as its last attempt did, and `watch` would answer for that.
while is_running "$trainer" && ! tape_has_grown && ((SECONDS <= idle_timeout)); do sleep 0.2; done
if tape_has_grown; then
  rl-gate watch ${POLICY:+"--policy=$POLICY"} --idle-timeout "$idle_timeout" -- "$tape" </dev/null &
  watcher=$!
  while is_running "$trainer" && is_running "$watcher"; do sleep 0.2; done
  if is_running "$watcher"; then
    kill -TERM -- "-$watcher" # The trainer is gone, so the tape is all there.
    wait "$watcher" 2>/dev/null
  else
    wait "$watcher"
    watched=$?
  fi
  watcher=''
else
  echo "$0: the trainer wrote nothing to $tape." >&2
  stop_jobs
  exit 3
fi

# 2 and 4 mean that the watch itself broke, which is no reason to end a run.
if ((watched == 1 || watched == 3)); then
  give_grace # The run may have ended, with the trainer still saving.
  is_running "$trainer" && stopped=true
  stop_jobs
fi
wait "$trainer"
trained=$?

rl-gate judge ${POLICY:+"--policy=$POLICY"} ${PROFILE:+"--profile=$PROFILE"} ${CHECKPOINT:+"--checkpoint=$CHECKPOINT"} \
  --out "$reports/verdict.json" --html "$reports/report.html" --junit "$reports/junit.xml" -- "$tape"
judged=$?

if $stopped; then
  exit "$watched"
elif ((trained != 0 && judged == 0)); then
  echo "$0: the tape passes, but the trainer exited with $trained." >&2
  exit 1
fi
exit "$judged"
