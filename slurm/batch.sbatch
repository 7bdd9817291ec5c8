#!/bin/bash
# A batch that goes back into the queue at each time limit, until it is done:
#
#   sbatch [SITE OPTIONS] batch.sbatch DSV4 -i IN.jsonl -o OUT.jsonl [FLAGS OF dsv4 run batch]
#
# DSV4 is the path of the dsv4 program, or just dsv4 if that is on PATH.
#
#SBATCH --job-name=dsv4-batch
#SBATCH --signal=B:USR1@60
#SBATCH --requeue
#SBATCH --open-mode=append
set -u

dsv4=${1:?the first argument is the dsv4 program}
shift
output='' previous=''
for word; do
    [[ $previous == -o ]] && output=$word
    previous=$word
done
: "${output:?give the output file as -o OUT.jsonl}"

# One task of an array shares SLURM_JOB_ID with the whole array.
job=$SLURM_JOB_ID
[[ -v SLURM_ARRAY_TASK_ID ]] && job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID

# What is done, and the saved replies. Files that have only just been made count as none.
progress() {
    stat -Lc %s "$output" 2>/dev/null || echo 0
    grep -so -m1 '"lines": [1-9][0-9]*' "$output.resume"
    tail -n +2 "$output.resume" 2>/dev/null | cksum
}

# A busy controller may not answer at once.
patiently() {
    for _ in 1 2 3 4 5; do
        "$@" && return
        sleep 3
    done
    return 1
}

before=$(progress)

# A shell runs its traps only while it waits for a background job, and each cuts the wait short.
launcher='' cancelled='' interrupted=0
trap 'interrupted=1; kill -USR1 "$launcher" 2>/dev/null' USR1
trap 'interrupted=1; kill -USR1 "$launcher" 2>/dev/null; cancelled=1' TERM
"$dsv4" run batch "$@" &
launcher=$!
((interrupted)) && kill -USR1 "$launcher" 2>/dev/null # the trap may not have known its pid
interrupted=1
while ((interrupted)); do
    interrupted=0
    wait "$launcher"
    status=$?
done
((status == 75)) || exit "$status"

# scancel stops the ranks in good order too, and may reach them before it reaches this shell.
unset "${!SQUEUE_@}"
state=$(patiently squeue --noheader --states=all --jobs="$job" --format=%T)
if [[ $cancelled || ${state:-RUNNING} != RUNNING ]]; then
    echo "dsv4: job $job is being ended; submit it again to go on" >&2
elif [[ $(progress) == "$before" ]]; then
    echo "dsv4: job $job made no progress, so it is not requeued; submit it with more --time" >&2
else
    echo "dsv4: requeueing job $job" >&2
    patiently scontrol requeue "$job" || echo "dsv4: that failed; submit it again to go on" >&2
fi
exit 75
