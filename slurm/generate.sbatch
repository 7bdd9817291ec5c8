#!/bin/bash
# One prompt, or any other mode that runs once:
#
#   sbatch [SITE OPTIONS] generate.sbatch DSV4 [FLAGS OF dsv4 run]
#
# DSV4 is the path of the dsv4 program, or just dsv4 if that is on PATH.
#
#SBATCH --job-name=dsv4
#SBATCH --signal=B:USR1@30

exec "${1:?the first argument is the dsv4 program}" run "${@:2}"
