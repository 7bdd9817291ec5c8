#!/bin/bash
# A server, until it is cancelled or its time is up:
#
#   sbatch [SITE OPTIONS] serve.sbatch DSV4 [FLAGS OF dsv4 run serve]
#
# DSV4 is the path of the dsv4 program, or just dsv4 if that is on PATH. The job's log says how to
# reach the server. It listens on all of its first node's addresses, so unless the flags or
# DSV4_API_KEY see to a key, one is made in dsv4-JOB.key.
#
#SBATCH --job-name=dsv4-serve
#SBATCH --signal=B:USR1@60
set -euo pipefail

dsv4=${1:?the first argument is the dsv4 program}
shift

# Jobs that share a node should not share a port.
port=$((20000 + SLURM_JOB_ID % 10000))
host=0.0.0.0 certificate='' key_file='' needs_key=yes previous=''
for word in "$@"; do
    case $previous in --port | --host | --api-key-file | --ssl-cert-file) word=$previous=$word ;; esac
    case $word in
    --port=*) port=${word#*=} ;;
    --host=*) host=${word#*=} ;;
    --api-key-file=*) key_file=${word#*=} ;;
    --no-api-key) needs_key='' ;;
    --ssl-cert-file=*) certificate=${word#*=} ;;
    esac
    previous=$word
done

[[ $port != 0 ]] || { echo "$0: --port 0 would leave the port unknown here" >&2 && exit 2; }
scheme=http${certificate:+s}
flags=(--host "$host" --port "$port")
if [[ $needs_key && ! $key_file && ! ${DSV4_API_KEY:-} ]]; then
    key_file=$PWD/dsv4-$SLURM_JOB_ID.key
    (umask 077 && rm -f "$key_file" && od -An -N24 -tx1 /dev/urandom | tr -d ' ' >"$key_file")
    flags+=(--api-key-file "$key_file" --share-cache) # saved states outlive the job's key
fi

node=$(hostname)
login=${SLURM_SUBMIT_HOST:-LOGIN_NODE}
chat=$(printf '%q ' dsv4 chat ${key_file:+--api-key-file "$key_file"} ${certificate:+--cacert "$certificate"})--url
echo "The server runs on $node. Once it says that it is listening:"
case $host in
127.* | localhost | ::1)
    echo "  on $node:       $chat $scheme://localhost:$port/v1"
    tunnel="-J $login -L $port:localhost:$port $node"
    ;;
*)
    [[ $host == 0.0.0.0 || $host == :: ]] || node=$host
    echo "  in the cluster: $chat $scheme://$node:$port/v1"
    tunnel="-L $port:$node:$port $login"
    ;;
esac
echo "  from outside:   ssh -N $tunnel, and then $scheme://localhost:$port/v1"
echo "  to stop it:     scancel --batch --signal=USR1 $SLURM_JOB_ID"

exec "$dsv4" run serve "${flags[@]}" "$@"
